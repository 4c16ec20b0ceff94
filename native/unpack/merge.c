// Copies what a mount of the layers would show. Each file is copied once, from the highest layer that has it.
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "attributes.h"
#include "commands.h"
#include "fail.h"
#include "overlay.h"
#include "path.h"

// A file with several names, and the first of them in the copy.
struct linked {
  ino_t inode;
  char path[];
};

static int target;
static void *linked_files;

static int by_inode(const void *a, const void *b) {
  ino_t first = ((const struct linked *)a)->inode, second = ((const struct linked *)b)->inode;
  return (first > second) - (first < second);
}

static int by_name(const void *a, const void *b) { return strcmp(a, b); }

// Returns false if this is the file's first name.
static bool link_to_earlier(const struct stat *status, const char *path) {
  struct linked *file = allocate(sizeof *file + strlen(path) + 1);
  file->inode = status->st_ino;
  strcpy(file->path, path);
  struct linked **first = tsearch(file, &linked_files, by_inode);
  if (!first) fail("out of memory");
  if (*first == file) return false;
  free(file);
  if (linkat(target, (*first)->path, target, path, 0) < 0) fail_on("link", path);
  return true;
}

// Shares the blocks where the file system can, and else copies all but the holes.
static void copy_content(int from, int to, off_t size, const char *path) {
  if (ioctl(to, FICLONE, from) == 0) return;
  off_t at = 0;
  while (at < size) {
    off_t data = lseek(from, at, SEEK_DATA);
    if (data < 0 && errno == ENXIO) break;
    off_t hole = data < 0 ? -1 : lseek(from, data, SEEK_HOLE);
    if (hole < 0 || lseek(to, data, SEEK_SET) < 0) fail_on("copy", path);
    for (at = data; at < hole;) {
      if (sendfile(to, from, &at, (size_t)(hole - at)) <= 0) fail_on("copy", path);
    }
  }
  if (at < size && ftruncate(to, size) < 0) fail_on("copy", path);
}

static void copy_attributes(const struct stat *status, int from, int to, const char *path) {
  struct attributes attributes = attributes_read(status, from);
  attributes_apply(&attributes, to, path);
  attributes_free(&attributes);
  close(from);
  if (close(to) < 0) fail_on("copy", path);
}

static void copy_file(int layer, const struct stat *status, const char *path) {
  if (status->st_nlink > 1 && link_to_earlier(status, path)) return;
  int from = openat(layer, path, O_RDONLY | O_NOFOLLOW | O_CLOEXEC);
  int to = from < 0 ? -1 : openat(target, path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (to < 0) fail_on("copy", path);
  copy_content(from, to, status->st_size, path);
  copy_attributes(status, from, to, path);
}

static void copy_special(int layer, const struct stat *status, const char *path) {
  static char link[PATH_MAX];
  if (S_ISLNK(status->st_mode)) {
    ssize_t length = readlinkat(layer, path, link, sizeof link - 1);
    if (length < 0) fail_on("copy", path);
    link[length] = '\0';
    if (symlinkat(link, target, path) < 0) fail_on("copy", path);
  } else if (mknodat(target, path, status->st_mode, status->st_rdev) < 0) {
    if (errno == EPERM) return;
    fail_on("copy", path);
  }
  struct attributes attributes = attributes_read(status, -1);
  attributes_apply_at(&attributes, target, path, path);
}

static void copy_entries(struct stack stack, char *path);

// `stack` starts with the layer whose folder is shown. Those below it add their files until one hides the rest.
static void copy_folder(struct stack stack, const struct stat *status, char *path) {
  struct stack merged = {allocate(stack.count * sizeof(int)), 0};
  bool hidden = false;
  for (size_t i = 0; i < stack.count && !hidden; i++) {
    int folder = open_folder(stack.layers[i], path);
    if (folder < 0) {
      hidden = errno != ENOENT || has_whiteout_file(stack.layers[i], path);
      continue;
    }
    merged.layers[merged.count++] = stack.layers[i];
    hidden = is_opaque(folder);
    close(folder);
  }
  if (mkdirat(target, path, 0700) < 0) fail_on("copy", path);
  copy_entries(merged, path);
  free(merged.layers);
  copy_attributes(status, open_folder(stack.layers[0], path), open_folder(target, path), path);
}

static void copy(struct stack stack, char *path) {
  struct stat status;
  if (fstatat(stack.layers[0], path, &status, AT_SYMLINK_NOFOLLOW) < 0) fail_on("copy", path);
  if (S_ISDIR(status.st_mode)) copy_folder(stack, &status, path);
  else if (S_ISREG(status.st_mode)) copy_file(stack.layers[0], &status, path);
  else if (!is_whiteout(&status)) copy_special(stack.layers[0], &status, path);
}

// Returns false if the set already has the name.
static bool add_name(void **names, const char *name) {
  if (tfind(name, names, by_name)) return false;
  if (!tsearch(duplicate(name), names, by_name)) fail("out of memory");
  return true;
}

// In every layer of `stack`, `path` is a folder with no link on the way to it.
static void copy_entries(struct stack stack, char *path) {
  void *decided = NULL;
  for (size_t i = 0; i < stack.count; i++) {
    DIR *list = list_folder(stack.layers[i], path);
    for (const char *name; (name = next_name(list));) {
      if (starts_with(name, WHITEOUT_PREFIX)) {
        add_name(&decided, name + strlen(WHITEOUT_PREFIX));
      } else if (add_name(&decided, name)) {
        path_step(path, name);
        copy((struct stack){stack.layers + i, stack.count - i}, path);
        path_step(path, "..");
      }
    }
    closedir(list);
  }
  tdestroy(decided, free);
}

void merge_layers(const char *folder, char **layers, size_t count) {
  char path[PATH_MAX] = "";
  if (mkdir(folder, 0755) < 0 && errno != EEXIST) fail_on("create", folder);
  if ((target = open_folder(AT_FDCWD, folder)) < 0) fail_on("open", folder);
  struct stack stack = stack_open(layers, count);
  copy_entries(stack, path);
  free(stack.layers);
}
