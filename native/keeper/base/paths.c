#include "base/paths.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"

#define MAX_DEPTH 256
#define MAX_LINKS 40

struct walk {
  int open[MAX_DEPTH]; /* the root, then each step below it */
  int depth;
  int links;
  char rest[PATH_MAX];
  /* Set when leaving the root is an error: the root's real path, with which an absolute link may start. */
  const char *fence;
};

static bool refuse(int cause) {
  errno = cause;
  return false;
}

static void climb_to(struct walk *walk, int depth) {
  while (walk->depth > depth) close(walk->open[walk->depth--]);
}

/* Moves the next name from the front of the remaining path. Its length is 0 at the end. */
static size_t take_name(struct walk *walk, char name[NAME_MAX + 1]) {
  char *start = walk->rest + strspn(walk->rest, "/");
  size_t length = strcspn(start, "/");
  if (length == 0 || length > NAME_MAX) return length;
  memcpy(name, start, length);
  name[length] = '\0';
  memmove(walk->rest, start + length, strlen(start + length) + 1);
  return length;
}

static bool follow_link(struct walk *walk, int link) {
  char target[PATH_MAX];
  ssize_t length = readlinkat(link, "", target, sizeof target - 1);
  if (length < 0) return false;
  if (++walk->links > MAX_LINKS) return refuse(ELOOP);
  if (length + strlen(walk->rest) >= sizeof target) return refuse(ENAMETOOLONG);
  strcpy(target + length, walk->rest);

  size_t skipped = 0;
  if (target[0] == '/') {
    climb_to(walk, 0);
    if (walk->fence && strcmp(walk->fence, "/") != 0) {
      skipped = strlen(walk->fence);
      if (strncmp(target, walk->fence, skipped) != 0 || (target[skipped] && target[skipped] != '/')) return refuse(EXDEV);
    }
  }
  strcpy(walk->rest, target + skipped);
  return true;
}

static int open_or_make(int folder, const char *name, enum if_missing if_missing) {
  int fd = openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
  if (fd >= 0 || errno != ENOENT || if_missing == MISSING_FAILS) return fd;
  int made = if_missing == MISSING_MAKES_FILE ? mknodat(folder, name, S_IFREG | 0644, 0) : mkdirat(folder, name, 0755);
  return made < 0 && errno != EEXIST ? -1 : openat(folder, name, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

static bool step(struct walk *walk, const char *name, enum if_missing if_missing) {
  if (strcmp(name, ".") == 0) return true;
  if (strcmp(name, "..") == 0) {
    if (walk->depth == 0) return walk->fence ? refuse(EXDEV) : true;
    climb_to(walk, walk->depth - 1);
    return true;
  }
  if (walk->depth + 1 == MAX_DEPTH) return refuse(ENAMETOOLONG);

  bool is_last = walk->rest[strspn(walk->rest, "/")] == '\0';
  if (if_missing == MISSING_MAKES_FILE && !is_last) if_missing = MISSING_MAKES_FOLDER;
  int fd = open_or_make(walk->open[walk->depth], name, if_missing);
  struct stat status;
  if (fd < 0 || fstat(fd, &status) < 0) return false;
  if (!S_ISLNK(status.st_mode)) {
    walk->open[++walk->depth] = fd;
    return true;
  }
  bool followed = follow_link(walk, fd);
  close(fd);
  return followed;
}

static bool resolve(struct walk walk, const char *path, enum if_missing if_missing, struct target *place) {
  if (strlen(path) >= sizeof walk.rest) return refuse(ENAMETOOLONG);
  strcpy(walk.rest, path);
  strcpy(place->name, ".");

  bool found = true;
  for (size_t length; found && (length = take_name(&walk, place->name)) > 0;)
    found = length > NAME_MAX ? refuse(ENAMETOOLONG) : step(&walk, place->name, if_missing);

  int cause = errno;
  if (found) {
    place->fd = fcntl(walk.open[walk.depth], F_DUPFD_CLOEXEC, 0);
    place->parent = fcntl(walk.open[walk.depth > 0 ? walk.depth - 1 : 0], F_DUPFD_CLOEXEC, 0);
  }
  climb_to(&walk, 0);
  errno = cause;
  return found;
}

bool find_in_root(int root, const char *path, enum if_missing if_missing, struct target *place) {
  return resolve((struct walk){.open = {root}}, path, if_missing, place);
}

void close_target(struct target *place) {
  close_fd(&place->fd);
  close_fd(&place->parent);
}

static int open_within(const char *base, const char *path, bool follows_links) {
  int root = MUST(open(base, O_PATH | O_CLOEXEC), "open %s", base);
  if (!*path) return root;

  char fence[PATH_MAX];
  if (!realpath(base, fence)) fail("resolve %s", base);
  struct target place;
  struct walk walk = {.open = {root}, .fence = fence, .links = follows_links ? 0 : MAX_LINKS};
  if (!resolve(walk, path, MISSING_FAILS, &place)) {
    if (errno == ELOOP && !follows_links) REFUSE("the path %s in %s leads through a link", path, base);
    if (errno == EXDEV) REFUSE("the sub-path %s leads out of %s", path, base);
    fail("open %s in %s", path, base);
  }
  close(root);
  close(place.parent);
  return place.fd;
}

int open_beneath(const char *base, const char *path) { return open_within(base, path, true); }

int open_without_links(const char *base, const char *path) { return open_within(base, path, false); }
