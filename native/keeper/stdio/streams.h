/* Carries a process's streams to and from a session's connection, as fast as the slower side takes them. */
#pragma once

#include <stdbool.h>

#include "base/wire.h"

#define STREAMS_CHUNK_BYTES (64 * 1024)

struct streams {
  int peer;
  int input, output, errors; /* non-blocking, or -1; each is closed at its end */
  bool is_terminal;
  bool ends_with_input; /* the end of the peer's input counts as its leaving */
  struct frame unwritten; /* input that the process has not taken yet */
  size_t written;
};

enum streams_event { STREAMS_PEER_LEFT = -2, STREAMS_OUTPUT_ENDED = -1 /* or else an index into `others` */ };

/*
 * Copies until the peer leaves, one of the two `others` (either may be -1) is readable, or, if `until_output_ends`,
 * both outputs have ended.
 */
int copy_streams_until(struct streams *streams, const int others[2], bool until_output_ends);

/* Sends on the output that is already waiting. */
void copy_remaining_output(struct streams *streams);
