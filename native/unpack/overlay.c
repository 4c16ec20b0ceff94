#include "overlay.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "fail.h"
#include "path.h"

// Only the machine's real root can set the first. Every other user mounts with `userxattr`, which reads the second.
static const char *const OPAQUE_XATTRS[] = {"trusted.overlay.opaque", "user.overlay.opaque"};

struct stack stack_open(char **paths, size_t count) {
  struct stack stack = {allocate((count + 1) * sizeof(int)), count};
  for (size_t i = 0; i < count; i++) {
    stack.layers[count - 1 - i] = open_folder(AT_FDCWD, paths[i]);
    if (stack.layers[count - 1 - i] < 0) fail_on("open the layer", paths[i]);
  }
  return stack;
}

bool is_whiteout(const struct stat *status) { return S_ISCHR(status->st_mode) && status->st_rdev == 0; }

static bool exists(int folder, const char *path) {
  struct stat status;
  return fstatat(folder, path, &status, AT_SYMLINK_NOFOLLOW) == 0;
}

static const char *get_whiteout_path(const char *path) {
  static char marker[PATH_MAX + sizeof WHITEOUT_PREFIX];
  const char *slash = strrchr(path, '/'), *name = slash ? slash + 1 : path;
  snprintf(marker, sizeof marker, "%.*s" WHITEOUT_PREFIX "%s", (int)(name - path), path, name);
  return marker;
}

bool has_whiteout_file(int folder, const char *path) { return exists(folder, get_whiteout_path(path)); }

bool is_opaque(int folder) {
  for (size_t i = 0; i < 2; i++) {
    if (fgetxattr(folder, OPAQUE_XATTRS[i], NULL, 0) > 0) return true;
  }
  return exists(folder, OPAQUE_MARKER);
}

static void make_marker(int folder, const char *marker, const char *path) {
  int fd = openat(folder, marker, O_RDONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0400);
  if (fd < 0) fail_on("mark the removal of", path);
  close(fd);
}

static bool was_refused(void) { return errno == EPERM || errno == ENOTSUP; }

void make_whiteout(int folder, const char *name, const char *path) {
  if (mknodat(folder, name, S_IFCHR, 0) == 0) return;
  if (!was_refused()) fail_on("mark the removal of", path);
  make_marker(folder, get_whiteout_path(name), path);
}

void make_opaque(int folder, const char *path) {
  for (size_t i = 0; i < 2; i++) {
    if (fsetxattr(folder, OPAQUE_XATTRS[i], "y", 1, 0) == 0) return;
    if (!was_refused()) fail_on("mark the removal of", path);
  }
  make_marker(folder, OPAQUE_MARKER, path);
}

// Like stack_find for one layer. Sets `*hides` if this layer hides `path` in those below it.
static int layer_find(int layer, const char *path, struct stat *status, bool *hides) {
  char *names = duplicate(path), *rest = names;
  int folder = open_folder(layer, "");
  while (folder >= 0) {
    const char *name = strsep(&rest, "/");
    bool found = fstatat(folder, name, status, AT_SYMLINK_NOFOLLOW) == 0;
    if (found && !rest && !is_whiteout(status)) break;
    int child = found && rest ? open_folder(folder, name) : -1;
    if (child >= 0) *hides |= is_opaque(child);
    else *hides |= found || has_whiteout_file(folder, name);
    close(folder);
    folder = child;
  }
  free(names);
  return folder;
}

int stack_find(struct stack stack, const char *path, struct stat *status) {
  bool hidden = false;
  int parent = -1;
  for (size_t i = 0; i < stack.count && parent < 0 && !hidden; i++)
    parent = layer_find(stack.layers[i], path, status, &hidden);
  return parent;
}
