// Owners, modes, times and extended attributes.
#pragma once

#include <stddef.h>
#include <sys/stat.h>

struct xattr {
  struct xattr *next;
  char *name;
  size_t size;
  char value[];
};

struct attributes {
  mode_t mode;  // with the file's type
  uid_t uid;
  gid_t gid;
  struct timespec mtime;
  struct xattr *xattrs;
};

// Ignores the attributes that steer overlayfs or belong to the machine's security policy.
void attributes_add_xattr(struct attributes *attributes, const char *name, const void *value, size_t size);
// `fd` is the open file or folder that `status` describes, or -1 for any other type.
struct attributes attributes_read(const struct stat *status, int fd);
void attributes_free(struct attributes *attributes);

// Both skip an owner or an extended attribute that the kernel refuses. `path` is for the message.
void attributes_apply(const struct attributes *attributes, int fd, const char *path);
// For a link, pipe or device that was just made.
void attributes_apply_at(const struct attributes *attributes, int folder, const char *name, const char *path);
