/* Mounts overlayfs. Folders are named to the kernel by descriptor, so that no path needs escaping and a hundred fit. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define MAX_OVERLAY_LAYERS 500

struct overlay {
  int upper, work;
  size_t lower_count;
  int lower[MAX_OVERLAY_LAYERS]; /* the uppermost first */
};

/*
 * `choices` ends in NULL. Each is further options, with a leading comma, and is tried until the kernel takes one.
 * Returns false, with errno set, on failure. It needs the node's /proc.
 */
bool mount_overlay(const struct overlay *overlay, int target, unsigned long flags, char *const *choices);

/* Makes the folder `target`, and mounts there the folder `sub` of `base`, with all changes going to `upper`. */
void mount_overlay_on_folder(const char *base, const char *sub, const char *upper, const char *work, const char *target,
                             char *const *choices);
