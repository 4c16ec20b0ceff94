/* Giving up. Each process here does one job, so an error ends the process and the kernel frees what it held. */
#pragma once

#include <errno.h>

/* Sends failures to `fd` as FRAME_FAILED. Until this is called they go to standard error. */
void report_failures_to(int fd);

/* Gives failures from now on a code of src/errors/causes.ts, or none for NULL. It is reported as "<errno>:<code>". */
void set_cause_code(const char *code);

/* Reports "cannot <text>: <errno's text>" (the text alone if errno is 0) and exits. */
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Passes on the payload of another process's FRAME_FAILED, and exits. */
_Noreturn void fail_with(const char *report);

/* The result of a system call, which must not be negative. */
#define MUST(call, ...)                                                                                                \
  ({                                                                                                                   \
    __auto_type result_ = (call);                                                                                      \
    if (result_ < 0) fail(__VA_ARGS__);                                                                                \
    result_;                                                                                                           \
  })

/*
 * Like MUST, for the first namespace of a kind. The kernel says ENOSPC where a sysctl forbids it, which must not be
 * taken for a full disk.
 */
int must_make(int result, const char *what);

/* Fails for a reason that no errno describes. */
#define REFUSE(...) (errno = 0, fail(__VA_ARGS__))

/* For a call whose failure changes nothing that follows. */
#define TRY(call) ((void)!(call))
