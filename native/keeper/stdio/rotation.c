#include "stdio/rotation.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static void remove_oldest(const char *path, int kept) {
  const char *name = strrchr(path, '/') + 1;
  char folder[PATH_MAX], old[PATH_MAX + NAME_MAX + 1];
  snprintf(folder, sizeof folder, "%.*s", (int)(name - path), path);
  struct dirent **entries;
  int count = scandir(folder, &entries, NULL, alphasort);
  if (count < 0) return;
  size_t length = strlen(name);
  while (count-- > 0) {
    const char *other = entries[count]->d_name;
    if (strncmp(other, name, length) == 0 && other[length] == '.' && kept-- <= 0) {
      snprintf(old, sizeof old, "%s%s", folder, other);
      unlink(old);
    }
    free(entries[count]);
  }
  free(entries);
}

bool set_log_aside(const char *path, int kept) {
  static time_t second;
  static unsigned within_second;
  time_t now = time(NULL);
  within_second = now > second ? 0 : within_second + 1;
  if (now > second) second = now;

  char stamp[32], aside[PATH_MAX];
  struct tm utc;
  size_t length = strftime(stamp, sizeof stamp, "%Y%m%d-%H%M%S", gmtime_r(&second, &utc));
  if (within_second > 0) snprintf(stamp + length, sizeof stamp - length, ".%06u", within_second);
  snprintf(aside, sizeof aside, "%s.%s", path, stamp);
  if (rename(path, aside) < 0 && access(path, F_OK) == 0) return false;
  remove_oldest(path, kept);
  return true;
}
