#include "base/fail.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/wire.h"

#define FAILURE_EXIT_CODE 125

static int listener = -1;
static const char *cause_code;

void report_failures_to(int fd) { listener = fd; }

void set_cause_code(const char *code) { cause_code = code; }

void fail_with(const char *report) {
  if (listener >= 0) send_text(listener, FRAME_FAILED, report);
  else fprintf(stderr, "%s\n", report + strcspn(report, " ") + 1);
  _exit(FAILURE_EXIT_CODE);
}

void fail(const char *format, ...) {
  int cause = errno;
  char text[1024], code[64] = "", report[1280];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  if (cause_code) snprintf(code, sizeof code, ":%s", cause_code);
  if (cause) snprintf(report, sizeof report, "%d%s cannot %s: %s", cause, code, text, strerror(cause));
  else snprintf(report, sizeof report, "0%s %s", code, text);
  fail_with(report);
}

int must_make(int result, const char *what) {
  if (result < 0 && errno == ENOSPC) REFUSE("cannot make %s: the limit in /proc/sys/user allows no more", what);
  return MUST(result, "make %s", what);
}
