#include "input.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "fail.h"

static char buffer[256 * 1024];
static size_t start, end;
static uint64_t position;

bool input_at_end(void) {
  while (start == end) {
    ssize_t got = read(STDIN_FILENO, buffer, sizeof buffer);
    if (got == 0) return true;
    if (got < 0 && errno != EINTR) fail_on("read", "the archive");
    start = 0;
    end = got < 0 ? 0 : (size_t)got;
  }
  return false;
}

// How many of the `wanted` bytes lie at `start`: at least one.
static size_t available(uint64_t wanted) {
  if (input_at_end()) fail("the archive is cut short");
  return wanted < end - start ? (size_t)wanted : end - start;
}

static void advance(size_t size) {
  start += size;
  position += size;
}

void input_read(void *into, size_t size) {
  for (size_t done = 0; done < size;) {
    size_t part = available(size - done);
    memcpy((char *)into + done, buffer + start, part);
    advance(part);
    done += part;
  }
}

void input_copy(int fd, uint64_t size, const char *path) {
  while (size > 0) {
    size_t part = available(size);
    ssize_t written = fd < 0 ? (ssize_t)part : write(fd, buffer + start, part);
    if (written < 0) fail_on("write", path);
    advance((size_t)written);
    size -= (uint64_t)written;
  }
}

void input_align(void) {
  while (position % BLOCK != 0 && !input_at_end()) advance(available(BLOCK - position % BLOCK));
}

void input_drain(void) {
  while (!input_at_end()) advance(end - start);
}
