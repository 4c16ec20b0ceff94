#include "tree.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fail.h"
#include "path.h"

#define MAX_LINKS 40

static int root;
static struct folder *folders;
static void *folders_by_path;

// Archives list a folder's files together, so the last place is nearly always the next.
static struct place here = {.fd = -1};
static char here_as_asked[PATH_MAX];
static bool here_is_current;

int tree_create(const char *path) {
  if (mkdir(path, 0755) < 0 || (root = open_folder(AT_FDCWD, path)) < 0) fail_on("create", path);
  return root;
}

struct folder *tree_folders(void) { return folders; }

static int by_path(const void *a, const void *b) {
  return strcmp(((const struct folder *)a)->path, ((const struct folder *)b)->path);
}

static struct folder *find_or_add_folder(const struct place *place, const char *name) {
  char path[PATH_MAX];
  path_step(strcpy(path, place->path), name);
  struct folder **known = tfind(&(struct folder){.path = path}, &folders_by_path, by_path);
  if (known) return *known;
  struct folder *folder = allocate(sizeof *folder);
  *folder = (struct folder){.next = folders, .path = duplicate(path)};
  if (!tsearch(folder, &folders_by_path, by_path)) fail("out of memory");
  return folders = folder;
}

void tree_describe(const struct place *place, const char *name, struct attributes *attributes) {
  struct folder *folder = find_or_add_folder(place, name);
  attributes_free(&folder->attributes);
  folder->attributes = *attributes;
  folder->is_implied = false;
  attributes->xattrs = NULL;
}

static void move_to(int fd) {
  if (fd < 0) fail_on("enter", here.path);
  if (here.fd >= 0) close(here.fd);
  here.fd = fd;
}

static void walk(const char *path, int *links_left);

static void step(const char *name, int *links_left) {
  if (!strcmp(name, "..")) {
    if (*here.path) move_to(open_folder(here.fd, ".."));
    path_step(here.path, name);
    return;
  }
  int child = open_folder(here.fd, name);
  if (child < 0 && errno == ENOENT) {
    if (mkdirat(here.fd, name, 0700) < 0) fail_on("create", name);
    find_or_add_folder(&here, name)->is_implied = true;
    child = open_folder(here.fd, name);
  } else if (child < 0) {
    char target[PATH_MAX] = "";
    if (readlinkat(here.fd, name, target, sizeof target - 1) > 0) {
      if (--*links_left < 0) fail("too many links on the way to %.300s", here_as_asked);
      walk(target, links_left);
      return;
    }
    if (errno == EINVAL) errno = ENOTDIR;
  }
  path_step(here.path, name);
  move_to(child);
}

static void go_to_root(void) {
  *here.path = '\0';
  move_to(open_folder(root, ""));
}

static void walk(const char *path, int *links_left) {
  char *names = duplicate(path);
  if (*path == '/') go_to_root();
  for (char *rest = names; rest;) step(strsep(&rest, "/"), links_left);
  free(names);
}

const struct place *tree_enter(const char *path) {
  if (here_is_current && !strcmp(path, here_as_asked)) return &here;
  int links_left = MAX_LINKS;
  strcpy(here_as_asked, path);
  go_to_root();
  walk(path, &links_left);
  here_is_current = true;
  return &here;
}

static void remove_at(int folder, const char *name) {
  if (unlinkat(folder, name, 0) == 0) return;
  if (errno != EISDIR) fail_on("replace", name);
  DIR *list = list_folder(folder, name);
  for (const char *child; (child = next_name(list));) remove_at(dirfd(list), child);
  closedir(list);
  if (unlinkat(folder, name, AT_REMOVEDIR) < 0) fail_on("replace", name);
}

void tree_remove(const struct place *place, const char *name) {
  remove_at(place->fd, name);
  // It may have been a link on the way here.
  here_is_current = false;
}
