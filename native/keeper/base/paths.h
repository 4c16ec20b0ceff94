/*
 * Resolves paths that an image or a workload controls. The kernel is only ever asked for one name in one open folder,
 * and never follows a link, so no link and no concurrent rename leads outside the folder that the walk starts from.
 */
#pragma once

#include <limits.h>
#include <stdbool.h>

enum if_missing { MISSING_FAILS, MISSING_MAKES_FOLDER, MISSING_MAKES_FILE };

/* Something found, with the folder and name by which to open whatever is later mounted on it. O_PATH descriptors. */
struct target {
  int fd;
  int parent;
  char name[NAME_MAX + 1];
};

/* Resolves `path` as if `root` were the root folder. Returns false, with errno set, on failure. */
bool find_in_root(int root, const char *path, enum if_missing if_missing, struct target *place);

void close_target(struct target *place);

/* Opens `path` below the folder `base`, and fails if it leads outside. An empty path opens `base`, even a file. */
int open_beneath(const char *base, const char *path);

/* The same, but it fails if `path` leads through any link. */
int open_without_links(const char *base, const char *path);
