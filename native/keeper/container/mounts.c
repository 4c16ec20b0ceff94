#include "container/mounts.h"

#include <errno.h>
#include <fcntl.h>
#include <mntent.h>
#include <stdio.h>
#include <string.h>
#include <sys/statvfs.h>

#include "base/io.h"
#include "base/syscalls.h"

bool has_word(const char *words, const char *word) {
  size_t length = strlen(word);
  for (const char *at = words; (at = strstr(at, word)); at += length)
    if ((at == words || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0')) return true;
  return false;
}

unsigned long mount_flags(const char *words) {
  return (has_word(words, "ro") ? MS_RDONLY : 0) | (has_word(words, "nosuid") ? MS_NOSUID : 0) |
         (has_word(words, "nodev") ? MS_NODEV : 0) | (has_word(words, "noexec") ? MS_NOEXEC : 0);
}

static bool reopen(struct target *place) {
  close(place->fd);
  place->fd = openat(place->parent, place->name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
  return place->fd >= 0;
}

bool bind_on(struct target *place, int source) {
  return mount(fd_path(source).text, fd_path(place->fd).text, NULL, MS_BIND | MS_REC, NULL) == 0 && reopen(place);
}

bool attach_on(struct target *place, int detached_mount) {
  return syscall(SYS_move_mount, detached_mount, "", place->fd, "", MOVE_BY_FDS) == 0 && reopen(place);
}

/* A remount that leaves out a restriction asks to lift it, which a user namespace may not. */
static bool restrict_path(const char *path, unsigned long flags) {
  struct statvfs now;
  if (statvfs(path, &now) < 0) return false;
  flags |= now.f_flag & (MS_RDONLY | MS_NOSUID | MS_NODEV | MS_NOEXEC);
  return mount(NULL, path, NULL, MS_REMOUNT | MS_BIND | flags, NULL) == 0;
}

bool restrict_mount(int fd, unsigned long flags) { return restrict_path(fd_path(fd).text, flags); }

static bool make_each_read_only(int fd) {
  char top[PATH_MAX];
  ssize_t length = readlink(fd_path(fd).text, top, sizeof top);
  FILE *table = length < 0 ? NULL : setmntent("/proc/self/mounts", "re");
  if (!table) return false;
  bool done = restrict_mount(fd, MS_RDONLY);
  for (struct mntent *entry; done && (entry = getmntent(table));) {
    if (strncmp(entry->mnt_dir, top, length) != 0 || entry->mnt_dir[length] != '/') continue;
    /* A mount that is covered, or cannot be reached, cannot be written to either. */
    done = restrict_path(entry->mnt_dir, MS_RDONLY) || errno == EINVAL || errno == ENOENT || errno == EACCES;
  }
  endmntent(table);
  return done;
}

bool make_tree_read_only(int fd) {
  struct mount_attributes change = {.set = ATTRIBUTE_READ_ONLY};
  return syscall(SYS_mount_setattr, fd, "", AT_EMPTY_PATH | TREE_RECURSIVE, &change, sizeof change) == 0 ||
         make_each_read_only(fd);
}
