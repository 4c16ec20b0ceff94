#include "sparse.h"

#include <ctype.h>
#include <unistd.h>

#include "fail.h"
#include "input.h"

#define MAX_DIGITS 18
#define MAX_EXTENTS (1 << 20)

uint64_t read_decimal(const char **text) {
  uint64_t value = 0;
  int digits = 0;
  for (; isdigit((unsigned char)**text) && digits <= MAX_DIGITS; digits++)
    value = value * 10 + (uint64_t)(*(*text)++ - '0');
  if (digits == 0 || digits > MAX_DIGITS) fail("an extended header holds a damaged number");
  return value;
}

void sparse_add(struct tar_entry *entry, uint64_t offset, uint64_t size) {
  size_t count = entry->extent_count++;
  if (count == MAX_EXTENTS) fail("a sparse file has more than %d parts", MAX_EXTENTS);
  // The array doubles whenever its length reaches a power of two.
  if ((count & (count - 1)) == 0) entry->extents = resize(entry->extents, (2 * count + 1) * sizeof *entry->extents);
  entry->extents[count] = (struct extent){offset, size};
}

void sparse_add_list(struct tar_entry *entry, const char *list) {
  while (*list) {
    uint64_t offset = read_decimal(&list);
    if (*list == ',') list++;
    sparse_add(entry, offset, read_decimal(&list));
    if (*list == ',') list++;
  }
}

static void claim(struct tar_entry *entry, uint64_t size) {
  if (size > entry->unread) fail("the map of the sparse file %.300s is damaged", entry->path);
  entry->unread -= size;
}

static uint64_t read_line(struct tar_entry *entry) {
  char line[MAX_DIGITS + 2] = "";
  for (size_t length = 0; length <= MAX_DIGITS; length++) {
    claim(entry, 1);
    input_read(line + length, 1);
    if (line[length] == '\n') break;
  }
  const char *text = line;
  return read_decimal(&text);
}

// The map is a count and then offsets and sizes, one to a line, padded to a whole block.
static void read_map(struct tar_entry *entry) {
  uint64_t before = entry->unread;
  for (uint64_t count = read_line(entry); count > 0; count--) {
    uint64_t offset = read_line(entry);
    sparse_add(entry, offset, read_line(entry));
  }
  claim(entry, (BLOCK - (before - entry->unread) % BLOCK) % BLOCK);
  input_align();
}

void sparse_write(struct tar_entry *entry, int fd) {
  if (entry->map_in_content) read_map(entry);
  for (size_t i = 0; i < entry->extent_count; i++) {
    claim(entry, entry->extents[i].size);
    if (lseek(fd, (off_t)entry->extents[i].offset, SEEK_SET) < 0) fail_on("write", entry->path);
    input_copy(fd, entry->extents[i].size, entry->path);
  }
  if (ftruncate(fd, (off_t)entry->sparse_size) < 0) fail_on("write", entry->path);
}
