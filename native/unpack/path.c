#include "path.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fail.h"

bool starts_with(const char *text, const char *prefix) { return strncmp(text, prefix, strlen(prefix)) == 0; }

void path_step(char *path, const char *name) {
  if (!*name || !strcmp(name, ".")) return;
  if (!strcmp(name, "..")) {
    char *slash = strrchr(path, '/');
    *(slash ? slash : path) = '\0';
    return;
  }
  size_t length = strlen(path);
  if (length + strlen(name) + 2 > PATH_MAX) fail("a path is longer than %d bytes: %.100s", PATH_MAX - 1, path);
  if (length > 0) path[length++] = '/';
  strcpy(path + length, name);
}

void path_clean(char *path, const char *raw) {
  char *names = duplicate(raw);
  *path = '\0';
  for (char *rest = names; rest;) path_step(path, strsep(&rest, "/"));
  free(names);
}

const char *path_split(const char *path, char *parent) {
  const char *slash = strrchr(path, '/');
  size_t length = slash ? (size_t)(slash - path) : 0;
  memcpy(parent, path, length);
  parent[length] = '\0';
  return slash ? slash + 1 : path;
}

int open_folder(int folder, const char *name) {
  return openat(folder, *name ? name : ".", O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
}

int open_folder_beneath(int root, const char *path) {
  char *names = duplicate(path), *rest = names;
  int folder = open_folder(root, strsep(&rest, "/"));
  while (rest && folder >= 0) {
    int child = open_folder(folder, strsep(&rest, "/"));
    close(folder);
    folder = child;
  }
  free(names);
  return folder;
}

DIR *list_folder(int folder, const char *name) {
  int fd = open_folder(folder, name);
  DIR *list = fd < 0 ? NULL : fdopendir(fd);
  if (!list) fail_on("list", name);
  return list;
}

const char *next_name(DIR *list) {
  for (;;) {
    errno = 0;
    const struct dirent *entry = readdir(list);
    if (!entry && errno) fail_on("list", "a folder");
    if (!entry) return NULL;
    if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) return entry->d_name;
  }
}
