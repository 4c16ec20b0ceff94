// The archive's bytes, from standard input.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BLOCK 512

bool input_at_end(void);
// These two fail if the input ends early.
void input_read(void *into, size_t size);
// Writes the bytes to `fd`, or drops them if it is -1. `path` is for the message.
void input_copy(int fd, uint64_t size, const char *path);
// Moves to the next block. Some writers leave the last one short, so the input may end here.
void input_align(void);
// Drops the rest, so that the writer can finish its digest.
void input_drain(void);
