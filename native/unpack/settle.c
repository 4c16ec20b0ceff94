#include "settle.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fail.h"
#include "path.h"
#include "tree.h"

struct removal {
  struct removal *next;
  bool only_content;
  char path[];
};

static struct removal *removals;

void settle_removal(const char *path, bool only_content) {
  struct removal *removal = allocate(sizeof *removal + strlen(path) + 1);
  removal->next = removals;
  removal->only_content = only_content;
  strcpy(removal->path, path);
  removals = removal;
}

// overlayfs takes no notice of an opaque root, so its names are removed one by one.
static void remove_each_of_root(struct stack lowers) {
  for (size_t i = 0; i < lowers.count; i++) {
    DIR *list = list_folder(lowers.layers[i], "");
    for (const char *name; (name = next_name(list));) {
      if (!starts_with(name, WHITEOUT_PREFIX)) settle_removal(name, false);
    }
    closedir(list);
  }
}

// A folder of this layer stays, wherever its marker stood in the archive, and hides the lower one.
static void hide_lower_folder(int root, const char *path) {
  int folder = open_folder_beneath(root, path);
  if (folder < 0) return;
  make_opaque(folder, path);
  close(folder);
}

// A whiteout with nothing to hide would show up in listings, so it is made only where a lower file is visible.
static void hide_lower_file(int root, struct stack all, const char *path) {
  struct stat status;
  int shown = stack_find(all, path, &status);
  if (shown < 0) return;
  close(shown);
  char parent_path[PATH_MAX];
  const char *name = path_split(path, parent_path);
  int parent = open_folder_beneath(root, parent_path);
  if (parent < 0) return;
  if (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) < 0) make_whiteout(parent, name, path);
  close(parent);
}

static void mark_removals(int root, struct stack lowers) {
  struct stack all = {allocate((lowers.count + 1) * sizeof(int)), lowers.count + 1};
  all.layers[0] = root;
  memcpy(all.layers + 1, lowers.layers, lowers.count * sizeof(int));

  bool empties_root = false;
  for (const struct removal *removal = removals; removal; removal = removal->next) empties_root |= !*removal->path;
  if (empties_root) remove_each_of_root(lowers);
  for (const struct removal *removal = removals; removal; removal = removal->next) {
    if (*removal->path) hide_lower_folder(root, removal->path);
  }
  for (const struct removal *removal = removals; removal; removal = removal->next) {
    if (!removal->only_content) hide_lower_file(root, all, removal->path);
  }
  free(all.layers);
}

// A mount shows the highest layer's attributes, so a folder that the archive only implies repeats those below it.
static struct attributes inherit_attributes(struct stack lowers, const char *path) {
  struct attributes attributes = {.mode = S_IFDIR | 0755, .mtime.tv_nsec = UTIME_OMIT};
  struct stat status;
  int parent = stack_find(lowers, path, &status);
  if (parent < 0) return attributes;
  char parent_path[PATH_MAX];
  int folder = open_folder(parent, path_split(path, parent_path));
  close(parent);
  if (folder < 0) return attributes;
  attributes = attributes_read(&status, folder);
  close(folder);
  return attributes;
}

void settle(int root, struct stack lowers) {
  mark_removals(root, lowers);
  for (struct folder *folder = tree_folders(); folder; folder = folder->next) {
    int fd = open_folder_beneath(root, folder->path);
    if (fd < 0) continue;
    if (folder->is_implied) {
      attributes_free(&folder->attributes);
      folder->attributes = inherit_attributes(lowers, folder->path);
    }
    attributes_apply(&folder->attributes, fd, folder->path);
    close(fd);
  }
}
