#include "attributes.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "fail.h"
#include "path.h"

void attributes_add_xattr(struct attributes *attributes, const char *name, const void *value, size_t size) {
  if (starts_with(name, "trusted.") || starts_with(name, "user.overlay.") || !strcmp(name, "security.selinux")) return;
  struct xattr *xattr = allocate(sizeof *xattr + size);
  xattr->next = attributes->xattrs;
  xattr->name = duplicate(name);
  xattr->size = size;
  memcpy(xattr->value, value, size);
  attributes->xattrs = xattr;
}

struct attributes attributes_read(const struct stat *status, int fd) {
  static char names[XATTR_LIST_MAX], value[XATTR_SIZE_MAX];
  struct attributes attributes = {status->st_mode, status->st_uid, status->st_gid, status->st_mtim, NULL};
  ssize_t length = fd < 0 ? 0 : flistxattr(fd, names, sizeof names);
  for (ssize_t at = 0; at < length; at += (ssize_t)strlen(names + at) + 1) {
    ssize_t size = fgetxattr(fd, names + at, value, sizeof value);
    if (size >= 0) attributes_add_xattr(&attributes, names + at, value, (size_t)size);
  }
  return attributes;
}

void attributes_free(struct attributes *attributes) {
  while (attributes->xattrs) {
    struct xattr *first = attributes->xattrs;
    attributes->xattrs = first->next;
    free(first->name);
    free(first);
  }
}

// Whether the call failed only for lack of privilege, an ID mapping or the file system's support.
static bool was_refused(void) { return errno == EPERM || errno == EACCES || errno == EINVAL || errno == ENOTSUP; }

// The permissions to set, given how the change of owner went.
static mode_t choose_mode(const struct attributes *attributes, int chown_result, const char *path) {
  static int privileged = -1;
  mode_t mode = attributes->mode & 07777;
  if (chown_result < 0) {
    if (!was_refused()) fail_on("set the owner of", path);
    // The file stays with the container's root, so a set-ID bit meant for another owner would grant root.
    if (attributes->uid != 0) mode &= ~(mode_t)S_ISUID;
    if (attributes->gid != 0) mode &= ~(mode_t)S_ISGID;
  }
  if (privileged < 0) privileged = geteuid() == 0;
  // A plain user stands in for a root that reads everything, and must be able to copy the tree.
  if (!privileged) mode |= S_ISDIR(attributes->mode) ? S_IRUSR | S_IXUSR : S_IRUSR;
  return mode;
}

// A change of owner clears set-ID bits and file capabilities, so it comes first. Most files are created with the right
// owner and mode, and checking them costs less than setting them.
void attributes_apply(const struct attributes *attributes, int fd, const char *path) {
  struct stat status;
  if (fstat(fd, &status) < 0) fail_on("examine", path);
  bool has_owner = status.st_uid == attributes->uid && status.st_gid == attributes->gid;
  mode_t mode = choose_mode(attributes, has_owner ? 0 : fchown(fd, attributes->uid, attributes->gid), path);
  for (const struct xattr *xattr = attributes->xattrs; xattr; xattr = xattr->next) {
    if (fsetxattr(fd, xattr->name, xattr->value, xattr->size, 0) < 0 && !was_refused())
      fail_on("set an extended attribute of", path);
  }
  // A new owner or an access control list may have changed the mode since.
  bool has_mode = has_owner && !attributes->xattrs && (status.st_mode & 07777) == mode;
  if (!has_mode && fchmod(fd, mode) < 0) fail_on("set the mode of", path);
  const struct timespec times[] = {attributes->mtime, attributes->mtime};
  if (futimens(fd, times) < 0) fail_on("set the time of", path);
}

void attributes_apply_at(const struct attributes *attributes, int folder, const char *name, const char *path) {
  int owned = fchownat(folder, name, attributes->uid, attributes->gid, AT_SYMLINK_NOFOLLOW);
  mode_t mode = choose_mode(attributes, owned, path);
  if (!S_ISLNK(attributes->mode) && fchmodat(folder, name, mode, 0) < 0) fail_on("set the mode of", path);
  const struct timespec times[] = {attributes->mtime, attributes->mtime};
  if (utimensat(folder, name, times, AT_SYMLINK_NOFOLLOW) < 0) fail_on("set the time of", path);
}
