/* Small files and descriptors. Functions that return a status leave errno set on failure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

/* Writes to a file that exists, as a kernel setting is written. Returns -1 on failure. */
int write_setting(int folder, const char *name, const char *value);

/* Reads up to `size - 1` bytes as a string, which is empty on failure. */
bool read_setting(int folder, const char *name, char *into, size_t size);

bool write_all(int fd, const char *bytes, size_t length);
void set_nonblocking(int fd);

/* Closes `*fd` unless it is -1, and makes it -1. */
void close_fd(int *fd);

/* Closes every descriptor above standard error except these. Negative entries are ignored. */
void close_all_but(const int *kept, size_t count);

/* A path to an open file, for calls that take no descriptor. It needs the node's /proc. */
struct fd_path {
  char text[32];
};
struct fd_path fd_path(int fd);

long long monotonic_ms(void);
