/*
 * Frames on a Unix socket: a type byte, a 32-bit little-endian length, and the payload.
 * Keepers outlive upgrades of the agent, so a number here never changes its meaning.
 * The agent's side is src/runtime/process/keeper/wire.ts.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PROTOCOL_VERSION 1
#define MAX_PAYLOAD (8 << 20)
#define MAX_PASSED_FDS 16

enum frame_type {
  FRAME_NONE = 0, /* never sent */

  /* Requests. Unless it says otherwise, one is answered by DONE or FAILED; with no answer, it was not heard. */
  FRAME_SANDBOX = 1,   /* to the spawner: a spec; the connection then watches the new holder */
  FRAME_CONTAINER = 2, /* to the spawner: a spec; the connection then watches the new keeper */
  FRAME_WATCH = 3,     /* answered by the journal so far, and then by each new entry */
  FRAME_START = 4,
  FRAME_SIGNAL = 5,     /* a signal's number */
  FRAME_REOPEN_LOG = 6,
  FRAME_EXEC = 7,       /* a spec; the connection becomes a session */
  FRAME_ATTACH = 8,     /* a spec; the connection becomes a session */
  FRAME_NAMESPACES = 9, /* answered by DONE with descriptors, a letter naming each */
  FRAME_DIAL = 10,      /* a port; after DONE the connection carries its bytes */
  FRAME_STOP = 11,      /* ends a holder */

  /* Answers. */
  FRAME_DONE = 32,
  FRAME_FAILED = 33,  /* "<errno> <message>" */
  FRAME_JOURNAL = 34, /* whole lines */

  /* Within a session. */
  FRAME_STDIN = 64, /* empty for the end of input */
  FRAME_STDOUT = 65,
  FRAME_STDERR = 66,
  FRAME_RESIZE = 67, /* "<width> <height>" */
  FRAME_EXITED = 68, /* the exit code */
};

struct frame {
  int type;
  size_t length;
  char *payload; /* followed by a NUL */
  int fds[MAX_PASSED_FDS];
  int fd_count;
};

/* These block, and return false once the peer has gone. */
bool send_frame(int socket, enum frame_type type, const void *payload, size_t length);
bool send_text(int socket, enum frame_type type, const char *text);
bool send_number(int socket, enum frame_type type, long number);
bool send_fds(int socket, enum frame_type type, const char *text, const int *fds, int count);
bool receive_frame(int socket, struct frame *frame);

/* Frees the payload. Descriptors are the receiver's. */
void free_frame(struct frame *frame);
