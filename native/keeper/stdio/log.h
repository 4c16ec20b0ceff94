/*
 * A container's log, in CRI's format: "<time> <stream> <F|P> <text>", where P marks a line that goes on.
 * The writer rotates it, so a file exceeds its limit by one line at most. A failed write loses output, never the
 * workload.
 *
 * If the log's folder holds a file ".verbatim", a reader needs all of it: CR LF is kept, and so is every rotated file.
 *
 *   log PATH MAX_BYTES MAX_FILES     (absent: output is discarded; MAX_BYTES 0: never rotated)
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "base/spec.h"

enum stream { STREAM_OUT, STREAM_ERR, STREAM_COUNT };

void open_log(const struct spec *spec);

/* Moves to a new file at the log's path. Returns false, with errno set, if that cannot be made. */
bool reopen_log(void);

void log_output(enum stream stream, const char *bytes, size_t length);

/* Writes what is left of lines that never ended. */
void finish_log(void);
