// Layers in overlayfs's format, and lookups through a stack of them.
//
// Where the kernel refuses overlayfs's markers (as on top of another overlay, where none can be mounted either), a
// layer keeps the archive's own: empty files with the names below. Everything here reads both kinds.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/stat.h>

#define WHITEOUT_PREFIX ".wh."
#define OPAQUE_MARKER ".wh..wh..opq"

// Open layer folders, the highest first.
struct stack {
  int *layers;
  size_t count;
};

// `paths` has the lowest layer first.
struct stack stack_open(char **paths, size_t count);
// Finds `path` as a mount of the stack would show it, following no link. Returns its open parent folder, or -1.
int stack_find(struct stack stack, const char *path, struct stat *status);

bool is_whiteout(const struct stat *status);
bool has_whiteout_file(int folder, const char *path);
bool is_opaque(int folder);
// `path` is for the message.
void make_whiteout(int folder, const char *name, const char *path);
void make_opaque(int folder, const char *path);
