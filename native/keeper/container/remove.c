#include "container/remove.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"

/* The walk keeps its place in the working directory, so depth costs neither descriptors nor stack. */

/* Returns false if `name` is a folder that must be emptied first. The kernel says EBUSY of a mount before ENOTEMPTY. */
static bool remove_entry(const char *name) {
  for (;;) {
    if (unlink(name) == 0 || (errno == EISDIR && rmdir(name) == 0) || errno == ENOENT) return true;
    if (errno == ENOTEMPTY || errno == EEXIST) return false;
    if (errno != EBUSY) fail("remove %s", name);
    /* Otherwise detaching a copy of a shared tree would unmount the original's children too. */
    TRY(mount(NULL, name, NULL, MS_REC | MS_PRIVATE, NULL));
    MUST(umount2(name, MNT_DETACH | UMOUNT_NOFOLLOW), "unmount %s", name);
  }
}

static void descend(const char *name) {
  int folder = MUST(open(name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), "open %s", name);
  TRY(chmod(fd_path(folder).text, 0700));
  MUST(fchdir(folder), "enter %s", name);
  close(folder);
}

/* Empties the working directory and returns true, or enters a folder in it that is not empty and returns false. */
static bool clear_or_descend(void) {
  DIR *listing = opendir(".");
  if (!listing) fail("list a folder");
  bool cleared = true;
  for (struct dirent *entry; cleared && (entry = readdir(listing));) {
    if (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0) continue;
    cleared = remove_entry(entry->d_name);
    if (!cleared) descend(entry->d_name);
  }
  closedir(listing);
  return cleared;
}

static ino_t here(void) {
  struct stat status;
  MUST(stat(".", &status), "examine a folder");
  return status.st_ino;
}

static void empty_working_directory(void) {
  ino_t *trail = NULL;
  for (size_t depth = 0, room = 0;;) {
    if (depth == room && !(trail = realloc(trail, (room = room * 2 + 64) * sizeof *trail))) fail("remember the way");
    trail[depth] = here();
    if (!clear_or_descend()) {
      depth++;
      continue;
    }
    if (depth == 0) break;
    MUST(chdir(".."), "leave a folder");
    if (here() != trail[--depth]) REFUSE("a folder was moved while it was being removed");
  }
  free(trail);
}

void remove_tree(const char *path) {
  char *folder = strdup(path), *last = strdup(path);
  if (!folder || !last) fail("copy a path");
  const char *name = basename(last);
  if (chdir(dirname(folder)) < 0) {
    if (errno != ENOENT) fail("enter the folder of %s", path);
  } else if (!remove_entry(name)) {
    int parent = MUST(open(".", O_PATH | O_CLOEXEC), "open the folder of %s", path);
    descend(name);
    empty_working_directory();
    MUST(unlinkat(parent, name, AT_REMOVEDIR), "remove %s", path);
    close(parent);
  }
  free(folder);
  free(last);
}
