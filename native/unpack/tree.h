// The layer being written. Every path is resolved here, name by name, so that none leads out of its folder.
#pragma once

#include <limits.h>
#include <stdbool.h>

#include "attributes.h"

// A folder that the archive names or implies. Its attributes are set last, since they may forbid or change writing.
struct folder {
  struct folder *next;
  char *path;
  bool is_implied;
  struct attributes attributes;
};

// An open folder, and its path with every link resolved.
struct place {
  int fd;
  char path[PATH_MAX];
};

// Makes the layer's folder, and returns it open.
int tree_create(const char *path);
// Goes to a folder, making what is missing and following links as if the layer were the root. The place is valid
// until the next call.
const struct place *tree_enter(const char *path);
// Removes whatever an earlier entry left at `name`.
void tree_remove(const struct place *place, const char *name);
// Notes the attributes for a folder, and takes over their list of extended attributes.
void tree_describe(const struct place *place, const char *name, struct attributes *attributes);
// Every folder so far. Some may have been replaced since.
struct folder *tree_folders(void);
