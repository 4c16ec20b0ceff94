// Failure ends the program: its caller discards whatever was written.
#pragma once

#include <stddef.h>

// Prints the message to standard error and exits.
_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
// Reports that `action` failed on `path`, with the cause in errno.
_Noreturn void fail_on(const char *action, const char *path);

// These never return NULL. New memory from `allocate` is zeroed.
void *allocate(size_t size);
void *resize(void *memory, size_t size);
char *duplicate(const char *text);
