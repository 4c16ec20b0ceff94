// Paths inside a layer. They are relative, hold no "." or "..", and "" is the root. Buffers hold PATH_MAX bytes.
#pragma once

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>

bool starts_with(const char *text, const char *prefix);

// Takes one step from `path`: down to `name`, nowhere for "." or "", up for ".." (but never above the root).
void path_step(char *path, const char *name);
// Writes a name from an archive as a path inside the layer.
void path_clean(char *path, const char *raw);
// Copies the parent's path to `parent`, and returns the last name.
const char *path_split(const char *path, char *parent);

// Opens a folder for reading, or returns -1. It follows no link in the last name, and "" is `folder` itself.
int open_folder(int folder, const char *name);
// Like open_folder, but follows no link anywhere on the way.
int open_folder_beneath(int root, const char *path);
// Opens a folder for `next_name`, or fails.
DIR *list_folder(int folder, const char *name);
// The next name that is not "." or ".."; NULL at the end.
const char *next_name(DIR *list);
