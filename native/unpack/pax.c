#include "pax.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "fail.h"
#include "path.h"
#include "sparse.h"

#define XATTR_PREFIX "SCHILY.xattr."

static uint64_t parse_number(const char *text) {
  uint64_t value = read_decimal(&text);
  if (*text) fail("an extended header holds a damaged number");
  return value;
}

static struct timespec parse_time(const char *text) {
  // File systems differ on times before 1970, and no image depends on one.
  if (*text == '-') return (struct timespec){0};
  struct timespec time = {.tv_sec = (time_t)read_decimal(&text)};
  if (*text == '.') text++;
  for (long unit = 100000000; unit > 0 && isdigit((unsigned char)*text); unit /= 10)
    time.tv_nsec += (*text++ - '0') * unit;
  return time;
}

static void replace(char **field, const char *value) {
  free(*field);
  *field = duplicate(value);
}

static void apply_sparse(struct tar_entry *entry, const char *key, const char *value) {
  entry->is_sparse = true;
  if (!strcmp(key, "name")) replace(&entry->path, value);
  if (!strcmp(key, "size") || !strcmp(key, "realsize")) entry->sparse_size = parse_number(value);
  if (!strcmp(key, "major")) entry->map_in_content = parse_number(value) == 1;
  if (!strcmp(key, "offset")) sparse_add(entry, parse_number(value), 0);
  if (!strcmp(key, "numbytes") && entry->extent_count > 0)
    entry->extents[entry->extent_count - 1].size = parse_number(value);
  if (!strcmp(key, "map")) sparse_add_list(entry, value);
}

static void apply_record(struct tar_entry *entry, const char *key, const char *value, size_t size) {
  if (starts_with(key, XATTR_PREFIX)) {
    if (key[strlen(XATTR_PREFIX)]) attributes_add_xattr(&entry->attributes, key + strlen(XATTR_PREFIX), value, size);
    return;
  }
  if (size == 0) return;
  if (starts_with(key, "GNU.sparse.")) apply_sparse(entry, key + strlen("GNU.sparse."), value);
  // A sparse file's "path" is a stand-in for readers that know nothing of holes.
  if (!strcmp(key, "path") && !entry->is_sparse) replace(&entry->path, value);
  if (!strcmp(key, "linkpath")) replace(&entry->link, value);
  if (!strcmp(key, "size")) entry->unread = parse_number(value);
  if (!strcmp(key, "uid")) entry->attributes.uid = (uid_t)parse_number(value);
  if (!strcmp(key, "gid")) entry->attributes.gid = (gid_t)parse_number(value);
  if (!strcmp(key, "mtime")) entry->attributes.mtime = parse_time(value);
}

// A record is "LENGTH KEY=VALUE\n". Its length covers all of it, and its value may hold any byte.
void pax_apply(struct tar_entry *entry, char *text, size_t size) {
  while (size > 0 && *text) {
    const char *space = text;
    uint64_t length = read_decimal(&space);
    size_t key = (size_t)(space - text) + 1;
    bool whole = *space == ' ' && length > key && length <= size && text[length - 1] == '\n';
    char *equals = whole ? memchr(text + key, '=', length - key) : NULL;
    if (!equals) fail("an extended header is damaged");
    *equals = text[length - 1] = '\0';
    apply_record(entry, text + key, equals + 1, (size_t)(text + length - equals) - 2);
    text += length;
    size -= length;
  }
}
