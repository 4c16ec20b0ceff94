#include "tar.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "fail.h"
#include "input.h"
#include "pax.h"
#include "sparse.h"

#define MAX_EXTENSION_BYTES (1 << 20)
#define NUMBER(field) parse_number(field, sizeof field)

struct gnu_extent {
  char offset[12], size[12];
};

struct header {
  char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type, link[100];
  char magic[8], user[32], group[32], major[8], minor[8];
  union {
    struct {
      char prefix[155], unused[8], trailer[4];
    } ustar;
    struct {
      char unused[41];
      struct gnu_extent extents[4];
      char has_more, real_size[12];
    } gnu;
  };
};
_Static_assert(sizeof(struct header) == BLOCK, "a header fills a block");

// Octal, or base 256 if the top bit is set. A negative number counts as 0.
static uint64_t parse_number(const char *field, size_t size) {
  const unsigned char *at = (const unsigned char *)field, *end = at + size;
  uint64_t value = 0;
  if (*at == 0xff) return 0;
  if (*at == 0x80) {
    while (++at < end && value >> 55 == 0) value = value << 8 | *at;
    if (at == end) return value;
    fail("a header holds a number that is too large");
  }
  while (at < end && (*at == ' ' || *at == '\0')) at++;
  for (; at < end && *at >= '0' && *at <= '7'; at++) value = value << 3 | (uint64_t)(*at - '0');
  if (at < end && *at != ' ' && *at != '\0') fail("a header is damaged, or this is not a tar archive");
  return value;
}

// Returns false at the end, which is a block of zeros or, from some writers, just the end of the input.
static bool read_header(struct header *header) {
  if (input_at_end()) return false;
  input_read(header, BLOCK);
  uint64_t stated = NUMBER(header->checksum);
  memset(header->checksum, ' ', sizeof header->checksum);
  int64_t sum = 0, signed_sum = 0;
  for (size_t i = 0; i < BLOCK; i++) {
    sum += ((const unsigned char *)header)[i];
    signed_sum += ((const signed char *)header)[i];
  }
  if (stated == 0 && sum == ' ' * (int64_t)sizeof header->checksum) return false;
  if ((int64_t)stated != sum && (int64_t)stated != signed_sum)
    fail("a header is damaged, or this is not a tar archive");
  return true;
}

// Replaces `*text` with the content of an entry that describes the next one, and returns its size.
static size_t read_extension(const struct header *header, char **text) {
  uint64_t size = NUMBER(header->size);
  if (size > MAX_EXTENSION_BYTES) fail("an extended header is larger than %d bytes", MAX_EXTENSION_BYTES);
  free(*text);
  *text = allocate(size + 1);
  input_read(*text, size);
  input_align();
  return size;
}

static char *read_path(const struct header *header) {
  int prefix = 0;
  // GNU keeps other fields where ustar has the prefix, and star keeps times in the end of it.
  if (!memcmp(header->magic, "ustar", 6)) prefix = memcmp(header->ustar.trailer, "tar", 4) ? 155 : 131;
  size_t size = sizeof header->ustar.prefix + sizeof header->name + 2;
  char *path = allocate(size);
  snprintf(path, size, "%.*s/%.100s", prefix, header->ustar.prefix, header->name);
  return path;
}

static mode_t parse_type(char flag, const char *path) {
  switch (flag) {
    case '2': return S_IFLNK;
    case '3': return S_IFCHR;
    case '4': return S_IFBLK;
    case '5':
    case 'D': return S_IFDIR;
    case '6': return S_IFIFO;
    case '\0':
    case '0': return *path && path[strlen(path) - 1] == '/' ? S_IFDIR : S_IFREG;
    case '1':
    case '7':
    case 'S': return S_IFREG;
    default: fail("%.300s has the unknown type %d", path, flag);
  }
}

static void add_gnu_extents(struct tar_entry *entry, const struct gnu_extent *extents, size_t count) {
  for (size_t i = 0; i < count && extents[i].offset[0]; i++)
    sparse_add(entry, NUMBER(extents[i].offset), NUMBER(extents[i].size));
}

static void read_gnu_map(struct tar_entry *entry, const struct header *header) {
  struct {
    struct gnu_extent extents[21];
    char has_more, unused[7];
  } block = {.has_more = header->gnu.has_more};
  entry->is_sparse = true;
  entry->sparse_size = NUMBER(header->gnu.real_size);
  add_gnu_extents(entry, header->gnu.extents, 4);
  while (block.has_more) {
    input_read(&block, BLOCK);
    add_gnu_extents(entry, block.extents, 21);
  }
}

static void describe(struct tar_entry *entry, const struct header *header, char *records, size_t records_size) {
  if (!entry->path) entry->path = read_path(header);
  if (!entry->link) entry->link = memcpy(allocate(sizeof header->link + 1), header->link, sizeof header->link);
  entry->unread = NUMBER(header->size);
  entry->attributes.uid = (uid_t)NUMBER(header->uid);
  entry->attributes.gid = (gid_t)NUMBER(header->gid);
  entry->attributes.mtime.tv_sec = (time_t)NUMBER(header->mtime);
  pax_apply(entry, records, records_size);

  mode_t type = parse_type(header->type, entry->path);
  entry->attributes.mode = type | (NUMBER(header->mode) & 07777);
  entry->is_hard_link = header->type == '1';
  if (type == S_IFCHR || type == S_IFBLK) entry->device = makedev(NUMBER(header->major), NUMBER(header->minor));
  if (header->type == 'S') read_gnu_map(entry, header);
  // Old writers state a size for links and folders, though no content follows.
  if (header->type >= '1' && header->type <= '6') entry->unread = 0;
}

static void leave(struct tar_entry *entry) {
  input_copy(-1, entry->unread, entry->path);
  input_align();
  free(entry->path);
  free(entry->link);
  free(entry->extents);
  attributes_free(&entry->attributes);
  *entry = (struct tar_entry){0};
}

bool tar_next(struct tar_entry *entry) {
  leave(entry);
  struct header header;
  char *records = NULL, *ignored = NULL;
  size_t records_size = 0;
  bool found = false;
  while (!found && read_header(&header)) {
    switch (header.type) {
      case 'x':
      case 'X': records_size = read_extension(&header, &records); break;
      case 'L': read_extension(&header, &entry->path); break;
      case 'K': read_extension(&header, &entry->link); break;
      // Global records and volume labels, which other container runtimes ignore too.
      case 'g':
      case 'V': read_extension(&header, &ignored); break;
      default: found = true;
    }
  }
  if (found) describe(entry, &header, records, records_size);
  else leave(entry);
  free(records);
  free(ignored);
  return found;
}

void tar_write_content(struct tar_entry *entry, int fd) {
  if (entry->is_sparse) {
    sparse_write(entry, fd);
    return;
  }
  input_copy(fd, entry->unread, entry->path);
  entry->unread = 0;
}
