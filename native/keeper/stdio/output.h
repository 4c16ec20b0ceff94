/* The main process's output: to the log, and to whoever is attached. */
#pragma once

#include <stdbool.h>

#include "stdio/log.h"

/* Moves one chunk from the non-blocking `*from`, which is closed at its end. Returns whether there may be more. */
bool pump_output(int *from, enum stream stream);

/* Fills `copies` with a socket per stream that will get all later output. Returns false if too many are attached. */
bool tap_output(int copies[STREAM_COUNT]);

/* Takes what is still in the pipes, and ends the log's lines and the taps. */
void drain_output(int *output, int *errors);
