#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "commands.h"
#include "fail.h"
#include "input.h"
#include "path.h"
#include "settle.h"
#include "tar.h"
#include "tree.h"

#define LOWERS_READY_FD 3
#define MAX_ENTRIES 4000000

static char **lower_paths;
static size_t lower_path_count;

// Waits until the caller says that the lower layers are complete.
static struct stack await_lowers(void) {
  static struct stack stack;
  char ready;
  if (stack.layers) return stack;
  if (lower_path_count > 0 && read(LOWERS_READY_FD, &ready, 1) != 1) fail("the lower layers were not completed");
  return stack = stack_open(lower_paths, lower_path_count);
}

static void write_file(struct tar_entry *entry, int fd, const char *path) {
  tar_write_content(entry, fd);
  attributes_apply(&entry->attributes, fd, path);
  if (close(fd) < 0) fail_on("write", path);
}

// Makes anything but a hard link. Returns false if the name is taken.
static bool create(struct tar_entry *entry, const struct place *place, const char *name, const char *path) {
  mode_t type = entry->attributes.mode & S_IFMT;
  // The final mode of most files. Set-ID bits and others' right to write wait until the file has its owner.
  mode_t file_mode = (entry->attributes.mode & 0755) | 0600;
  int result;
  if (type == S_IFREG) result = openat(place->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, file_mode);
  else if (type == S_IFDIR) result = mkdirat(place->fd, name, 0700);
  else if (type == S_IFLNK) result = symlinkat(entry->link, place->fd, name);
  else result = mknodat(place->fd, name, type | 0600, entry->device);

  if (result < 0 && errno == EEXIST) return false;
  if (result < 0 && errno == EPERM && (type == S_IFCHR || type == S_IFBLK)) return true;
  if (result < 0) fail_on("create", path);
  if (type == S_IFREG) write_file(entry, result, path);
  else if (type != S_IFDIR) attributes_apply_at(&entry->attributes, place->fd, name, path);
  return true;
}

static void add_file(struct tar_entry *entry, const struct place *place, const char *name, const char *path) {
  bool is_folder = S_ISDIR(entry->attributes.mode);
  struct stat earlier;
  if (!create(entry, place, name, path)) {
    if (fstatat(place->fd, name, &earlier, AT_SYMLINK_NOFOLLOW) < 0) fail_on("replace", path);
    if (!is_folder || !S_ISDIR(earlier.st_mode)) {
      tree_remove(place, name);
      create(entry, place, name, path);
    }
  }
  if (is_folder) tree_describe(place, name, &entry->attributes);
}

// Opens the folder that holds a hard link's target, in this layer or a lower one, and resolves `target`.
static int find_target(char *target, const char *path) {
  char parent[PATH_MAX], name[PATH_MAX];
  struct stat status;
  strcpy(name, path_split(target, parent));
  const struct place *place = tree_enter(parent);
  path_step(strcpy(target, place->path), name);
  if (fstatat(place->fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0) return open_folder(place->fd, "");
  int folder = stack_find(await_lowers(), target, &status);
  if (folder < 0) fail("%.300s is a hard link to %.300s, which the image does not have", path, target);
  return folder;
}

static void add_hard_link(const struct tar_entry *entry, const char *path) {
  char target[PATH_MAX], parent[PATH_MAX];
  path_clean(target, entry->link);
  if (!strcmp(target, path)) return;
  int folder = find_target(target, path);
  const char *target_name = path_split(target, parent), *name = path_split(path, parent);
  const struct place *place = tree_enter(parent);
  int result = linkat(folder, target_name, place->fd, name, 0);
  if (result < 0 && errno == EEXIST) {
    tree_remove(place, name);
    result = linkat(folder, target_name, place->fd, name, 0);
  }
  if (result < 0) fail_on("link", path);
  close(folder);
}

static void add_marker(const struct place *place, const char *marker, const char *path) {
  char removed[PATH_MAX];
  const char *name = marker + strlen(WHITEOUT_PREFIX);
  bool only_content = !strcmp(marker, OPAQUE_MARKER);
  // Other names with the prefix twice are aufs's own book-keeping.
  if (!only_content && starts_with(name, WHITEOUT_PREFIX)) return;
  if (!*name || !strcmp(name, ".") || !strcmp(name, "..")) fail("%.300s is not a valid whiteout", path);
  path_step(strcpy(removed, place->path), only_content ? "" : name);
  settle_removal(removed, only_content);
}

static void add(struct tar_entry *entry) {
  char path[PATH_MAX], parent[PATH_MAX];
  path_clean(path, entry->path);
  const char *name = path_split(path, parent);
  // A container's root has its own attributes, and a 0:0 device would pass for a whiteout.
  if (!*path || (S_ISCHR(entry->attributes.mode) && entry->device == 0)) return;
  if (starts_with(parent, WHITEOUT_PREFIX) || strstr(parent, "/" WHITEOUT_PREFIX)) return;

  if (starts_with(name, WHITEOUT_PREFIX)) add_marker(tree_enter(parent), name, path);
  else if (entry->is_hard_link) add_hard_link(entry, path);
  else add_file(entry, tree_enter(parent), name, path);
}

void extract_layer(const char *target, char **paths, size_t count) {
  lower_paths = paths;
  lower_path_count = count;
  int root = tree_create(target);
  struct tar_entry entry = {0};
  uint64_t entries = 0;
  while (tar_next(&entry)) {
    if (++entries > MAX_ENTRIES) fail("it has more than %d files", MAX_ENTRIES);
    add(&entry);
  }
  input_drain();
  settle(root, await_lowers());
  printf("%" PRIu64 "\n", entries);
}
