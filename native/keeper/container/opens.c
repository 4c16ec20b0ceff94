#include "container/opens.h"

#include <errno.h>
#include <fcntl.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/fanotify.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/io.h"
#include "base/paths.h"

#define MAX_MOUNTS 256
/* The keeper is outside the container's memory limit, so the names that it remembers are bounded. */
#define MAX_NAME_BYTES (16 << 20)
#define EVENTS_AT_ONCE 128
#define DELETED " (deleted)"

struct watched_mount {
  int id;
  char *path; /* in the container */
  const char *name;
};

static struct watched_mount *mounts;
static size_t mount_count, name_bytes;
static void *seen_names;
static int events = -1;
static FILE *list;
static bool is_whole;

static int read_mount_id(int fd) {
  char path[40], info[256];
  snprintf(path, sizeof path, "/proc/self/fdinfo/%d", fd);
  const char *line = read_setting(AT_FDCWD, path, info, sizeof info) ? strstr(info, "mnt_id:") : NULL;
  return line ? atoi(line + strlen("mnt_id:")) : -1;
}

static bool read_path(int fd, char path[PATH_MAX]) {
  ssize_t length = readlink(fd_path(fd).text, path, PATH_MAX - 1);
  if (length < 0) return false;
  path[length] = '\0';
  struct stat status;
  char *suffix = path + length - strlen(DELETED);
  if (suffix > path && strcmp(suffix, DELETED) == 0 && fstat(fd, &status) == 0 && status.st_nlink == 0) *suffix = '\0';
  return true;
}

static bool watch_mount(int root, directive step) {
  struct target place;
  char path[PATH_MAX];
  if (mount_count == MAX_MOUNTS || !find_in_root(root, field(step, 1), MISSING_FAILS, &place)) return false;
  bool done = read_path(place.fd, path) &&
              fanotify_mark(events, FAN_MARK_ADD | FAN_MARK_MOUNT, FAN_OPEN, AT_FDCWD, fd_path(place.fd).text) == 0;
  if (done) mounts[mount_count++] = (struct watched_mount){read_mount_id(place.fd), strdup(path), field(step, 2)};
  close_target(&place);
  return done;
}

int watch_opens(const struct spec *spec, pid_t process) {
  if (!find(spec, "watch-opens")) return -1;
  events = fanotify_init(FAN_CLASS_NOTIF | FAN_CLOEXEC | FAN_NONBLOCK, O_RDONLY | O_LARGEFILE | O_NONBLOCK | O_CLOEXEC);
  if (events < 0) return -1;
  char path[32];
  snprintf(path, sizeof path, "/proc/%d/root", process);
  int root = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
  mounts = calloc(MAX_MOUNTS, sizeof *mounts);
  list = fopen(find_value(spec, "opens-file"), "we");
  is_whole = root >= 0 && mounts && list;
  FOR_EACH(step, spec, "watch-opens") is_whole = is_whole && watch_mount(root, step);
  close_fd(&root);
  if (!is_whole) close_fd(&events);
  return events;
}

static int compare_names(const void *a, const void *b) { return strcmp(a, b); }

/* False if the file cannot be named, as after the workload has renamed a folder above the mount. */
static bool add_name(int file) {
  char path[PATH_MAX], *name;
  int id = read_mount_id(file);
  const struct watched_mount *mount = mounts;
  while (mount < mounts + mount_count && mount->id != id) mount++;
  if (id < 0 || mount == mounts + mount_count || !read_path(file, path)) return false;
  size_t top = strlen(mount->path);
  if (strncmp(path, mount->path, top) != 0 || (path[top] != '/' && path[top] != '\0')) return false;
  int length = asprintf(&name, "%s%s", mount->name, path + top);
  char **found = length < 0 ? NULL : tsearch(name, &seen_names, compare_names);
  if (!found) return false;
  if (*found != name) {
    free(name);
    return true;
  }
  name_bytes += length + 1;
  return name_bytes <= MAX_NAME_BYTES && fwrite(name, length + 1, 1, list) == 1;
}

/* Returns whether there may be more. */
static bool take_events(void) {
  struct fanotify_event_metadata batch[EVENTS_AT_ONCE];
  ssize_t length = read(events, batch, sizeof batch);
  if (length < 0 && errno != EAGAIN) is_whole = false;
  for (ssize_t i = 0; i < length / (ssize_t)sizeof *batch; i++) {
    /* An event without a file says that the kernel's queue overflowed. */
    is_whole = is_whole && batch[i].fd >= 0 && add_name(batch[i].fd);
    close_fd(&batch[i].fd);
  }
  return length > 0;
}

void record_opens(void) {
  take_events();
  /* A list with a gap is of no use, so the workload need not pay for the rest. */
  if (!is_whole) fanotify_mark(events, FAN_MARK_FLUSH | FAN_MARK_MOUNT, 0, AT_FDCWD, NULL);
}

void finish_opens(void) {
  while (is_whole && take_events()) continue;
  if (is_whole && fflush(list) == 0) write_all(fileno(list), "", 1);
}
