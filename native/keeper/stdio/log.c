#include "stdio/log.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"
#include "stdio/rotation.h"

#define MAX_LINE (16 * 1024)
#define TRIES_PER_FILE 16
#define STAMP_LENGTH 30 /* 2006-01-02T15:04:05.000000000Z */
#define PREFIX_LENGTH (STAMP_LENGTH + sizeof " stdout F " - 1)

static struct {
  const char *path;
  int fd, max_files;
  long long size, max_bytes;
  long long rotate_at; /* max_bytes, or more while rotation fails */
  bool is_verbatim;
} file = {.fd = -1};

/* These pages cost nothing until a workload prints. */
static struct pending {
  size_t length;
  char bytes[MAX_LINE];
} unfinished[STREAM_COUNT];
static char batch[4 * MAX_LINE], stamp[STAMP_LENGTH + 1];
static size_t batched;

bool reopen_log(void) {
  if (!file.path) return true;
  int fd = open(file.path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0640);
  if (fd < 0) return false;
  close_fd(&file.fd);
  file.fd = fd;
  file.size = lseek(fd, 0, SEEK_END);
  file.rotate_at = file.max_bytes;
  return true;
}

static bool is_marked_verbatim(const char *path) {
  char marker[PATH_MAX];
  const char *slash = strrchr(path, '/');
  snprintf(marker, sizeof marker, "%.*s.verbatim", slash ? (int)(slash + 1 - path) : 0, path);
  return access(marker, F_OK) == 0;
}

void open_log(const struct spec *spec) {
  directive log = find(spec, "log");
  if (!log) return;
  file.path = field(log, 1);
  file.max_bytes = number_field(log, 2);
  file.is_verbatim = is_marked_verbatim(file.path);
  file.max_files = file.is_verbatim ? INT_MAX : number_field(log, 3);
  if (!reopen_log()) fail("open the log %s", file.path);
}

static void flush(void) {
  if (write_all(file.fd, batch, batched)) file.size += batched;
  else TRY(ftruncate(file.fd, file.size)); /* half a line would spoil the next one */
  batched = 0;
}

static void rotate(void) {
  flush();
  if (set_log_aside(file.path, file.max_files - 1) && reopen_log()) return;
  /* A file that cannot be replaced may take the room of all the files. After that it starts over in place. */
  if (!file.is_verbatim && file.size >= file.max_bytes * file.max_files && ftruncate(file.fd, 0) == 0)
    file.size = 0;
  file.rotate_at = file.size + file.max_bytes / TRIES_PER_FILE;
}

static void add_line(enum stream stream, char tag) {
  struct pending *line = &unfinished[stream];
  size_t length = PREFIX_LENGTH + line->length + 1;
  long long size = file.size + batched;
  if (file.max_bytes > 0 && size > 0 && size + (long long)length > file.rotate_at) rotate();
  if (batched + length > sizeof batch) flush();

  char *at = mempcpy(batch + batched, stamp, STAMP_LENGTH);
  at = stpcpy(at, stream == STREAM_OUT ? " stdout " : " stderr ");
  *at++ = tag;
  *at++ = ' ';
  *(char *)mempcpy(at, line->bytes, line->length) = '\n';
  batched += length;
  line->length = 0;
}

static void take_time(void) {
  struct timespec now;
  struct tm utc;
  clock_gettime(CLOCK_REALTIME, &now);
  size_t length = strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
  snprintf(stamp + length, sizeof stamp - length, ".%09ldZ", now.tv_nsec);
}

void log_output(enum stream stream, const char *bytes, size_t length) {
  if (file.fd < 0) return;
  struct pending *line = &unfinished[stream];
  take_time();
  for (const char *end = bytes + length; bytes < end;) {
    size_t room = MAX_LINE - line->length, available = end - bytes;
    size_t considered = available < room ? available : room;
    const char *newline = memchr(bytes, '\n', considered);
    size_t taken = newline ? (size_t)(newline - bytes) : considered;
    memcpy(line->bytes + line->length, bytes, taken);
    line->length += taken;
    bytes += taken;
    if (newline) {
      bytes++;
      /* As in containerd, CR LF (a terminal's, mostly) is one line end. */
      if (!file.is_verbatim && line->length > 0 && line->bytes[line->length - 1] == '\r') line->length--;
      add_line(stream, 'F');
    } else if (line->length == MAX_LINE) {
      add_line(stream, 'P');
    }
  }
  flush();
}

void finish_log(void) {
  if (file.fd < 0) return;
  take_time();
  for (enum stream stream = 0; stream < STREAM_COUNT; stream++)
    if (unfinished[stream].length > 0) add_line(stream, 'P');
  flush();
}
