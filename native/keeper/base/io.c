#include "base/io.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/syscalls.h"

/* Without close_range(), descriptors are closed one by one. No process here has any above this. */
#define HIGHEST_FD 2047

int write_setting(int folder, const char *name, const char *value) {
  int fd = openat(folder, name, O_WRONLY | O_CLOEXEC);
  if (fd < 0) return -1;
  int result = write(fd, value, strlen(value)) < 0 ? -1 : 0;
  int cause = errno;
  close(fd);
  errno = cause;
  return result;
}

bool read_setting(int folder, const char *name, char *into, size_t size) {
  int fd = openat(folder, name, O_RDONLY | O_CLOEXEC);
  ssize_t length = fd < 0 ? -1 : read(fd, into, size - 1);
  close_fd(&fd);
  into[length < 0 ? 0 : length] = '\0';
  return length >= 0;
}

bool write_all(int fd, const char *bytes, size_t length) {
  while (length > 0) {
    ssize_t written = write(fd, bytes, length);
    if (written < 0 && errno == EINTR) continue;
    if (written < 0) return false;
    bytes += written;
    length -= written;
  }
  return true;
}

void set_nonblocking(int fd) { fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK); }

void close_fd(int *fd) {
  if (*fd >= 0) close(*fd);
  *fd = -1;
}

static void close_between(int first, int last) {
  if (first > last || syscall(SYS_close_range, first, last, 0) == 0) return;
  for (int fd = first; fd <= last && fd <= HIGHEST_FD; fd++) close(fd);
}

void close_all_but(const int *kept, size_t count) {
  for (int first = STDERR_FILENO + 1;;) {
    int next = INT_MAX;
    for (size_t i = 0; i < count; i++)
      if (kept[i] >= first && kept[i] < next) next = kept[i];
    close_between(first, next - 1);
    if (next == INT_MAX) return;
    first = next + 1;
  }
}

struct fd_path fd_path(int fd) {
  struct fd_path path;
  snprintf(path.text, sizeof path.text, "/proc/self/fd/%d", fd);
  return path;
}

long long monotonic_ms(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}
