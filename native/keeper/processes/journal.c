#include "processes/journal.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/wire.h"

#define MAX_WATCHERS 4
#define MAX_ENTRY 1400
#define START_TIME_FIELD 22
/* One block is set aside at the start, so that an exit can be recorded on a full disk. */
#define RESERVED_BYTES 4096

static int file = -1;
static int watchers[MAX_WATCHERS] = {-1, -1, -1, -1};
static unsigned watchers_seen;

/* The watcher must notice, even if a copy of its descriptor is open elsewhere. */
static void drop_watcher(int *watcher) {
  if (*watcher >= 0) shutdown(*watcher, SHUT_RDWR);
  close_fd(watcher);
}

static void keep_watcher(int peer) {
  int *slot = &watchers[watchers_seen++ % MAX_WATCHERS];
  drop_watcher(slot);
  *slot = peer;
}

void open_journal(int first_watcher) {
  file = MUST(open("journal", O_RDWR | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600), "make the journal");
  if (fallocate(file, FALLOC_FL_KEEP_SIZE, 0, RESERVED_BYTES) < 0 && errno == ENOSPC) fail("make the journal");
  keep_watcher(first_watcher);
  record("opened", "%d %d", PROTOCOL_VERSION, getpid());
}

void record(const char *event, const char *details, ...) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  char entry[MAX_ENTRY];
  int prefix = snprintf(entry, sizeof entry, "%s %lld.%03ld ", event, now.tv_sec * 1000LL + now.tv_nsec / 1000000,
                        now.tv_nsec / 1000 % 1000);
  va_list arguments;
  va_start(arguments, details);
  vsnprintf(entry + prefix, sizeof entry - prefix - 1, details, arguments);
  va_end(arguments);
  for (char *newline = entry; (newline = strchr(newline, '\n'));) *newline = ' ';
  strcat(entry, "\n");

  write_all(file, entry, strlen(entry));
  for (int *watcher = watchers; watcher < watchers + MAX_WATCHERS; watcher++)
    if (*watcher >= 0 && !send_text(*watcher, FRAME_JOURNAL, entry)) drop_watcher(watcher);
}

bool record_creation(pid_t pid, const char *failure) {
  char path[32], stat[512];
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  read_setting(AT_FDCWD, path, stat, sizeof stat);
  const char *start_ticks = strrchr(stat, ')');
  for (int field = 2; start_ticks && field < START_TIME_FIELD; field++) start_ticks = strchr(start_ticks + 1, ' ');
  record("created", "%d %lld %s", pid, start_ticks ? atoll(start_ticks) : 0, failure);
  for (int *watcher = watchers; watcher < watchers + MAX_WATCHERS; watcher++)
    if (*watcher >= 0) return true;
  return false;
}

void add_watcher(int peer) {
  char entries[RESERVED_BYTES];
  ssize_t length;
  for (off_t at = 0; (length = pread(file, entries, sizeof entries, at)) > 0; at += length) {
    const char *last = memrchr(entries, '\n', length);
    if (!last) break;
    length = last + 1 - entries;
    send_frame(peer, FRAME_JOURNAL, entries, length);
  }
  keep_watcher(peer);
}

void sync_journal(void) { fdatasync(file); }
