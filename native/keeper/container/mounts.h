/* Single mounts on places inside a root. Functions that return a status leave errno set on failure. */
#pragma once

#include <stdbool.h>

#include "base/paths.h"

/* Whether a list of words, such as "ro nosuid", has this one. */
bool has_word(const char *words, const char *word);
unsigned long mount_flags(const char *words);

/* Mounts the open file or tree `source` on `place`, whose `fd` then names the new mount. */
bool bind_on(struct target *place, int source);
bool attach_on(struct target *place, int detached_mount);

/* Adds restrictions (MS_RDONLY, MS_NOSUID and so on) to the mount open as `fd`, and keeps those that it has. */
bool restrict_mount(int fd, unsigned long flags);
bool make_tree_read_only(int fd);
