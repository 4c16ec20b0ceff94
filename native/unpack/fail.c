#include "fail.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The same as the other native programs.
#define FAILURE_EXIT_CODE 125

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  fputc('\n', stderr);
  _exit(FAILURE_EXIT_CODE);
}

void fail_on(const char *action, const char *path) { fail("cannot %s %.300s: %s", action, path, strerror(errno)); }

static void *require_memory(void *memory) {
  if (!memory) fail("out of memory");
  return memory;
}

void *allocate(size_t size) { return require_memory(calloc(1, size)); }

void *resize(void *memory, size_t size) { return require_memory(realloc(memory, size)); }

char *duplicate(const char *text) { return require_memory(strdup(text)); }
