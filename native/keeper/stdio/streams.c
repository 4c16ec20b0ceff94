#include "stdio/streams.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/io.h"

/* More than a pipe can hold, so that a writer that is still alive cannot keep a drain going for ever. */
#define MAX_DRAINED_CHUNKS 64

/* Returns whether there may be more to read at once. */
static bool send_output(struct streams *streams, int *from, enum frame_type type) {
  char chunk[STREAMS_CHUNK_BYTES];
  ssize_t length = *from < 0 ? 0 : read(*from, chunk, sizeof chunk);
  if (length > 0) return send_frame(streams->peer, type, chunk, length);
  if (length == 0 || errno != EAGAIN) close_fd(from);
  return false;
}

static void write_input(struct streams *streams) {
  struct frame *frame = &streams->unwritten;
  ssize_t length = write(streams->input, frame->payload + streams->written, frame->length - streams->written);
  if (length < 0 && errno == EAGAIN) return;
  if (length < 0) close_fd(&streams->input);
  else streams->written += length;
  if (length < 0 || streams->written == frame->length) free_frame(frame);
}

static bool take_frame(struct streams *streams) {
  struct frame frame;
  struct winsize size = {0};
  if (!receive_frame(streams->peer, &frame)) return false;
  if (frame.type == FRAME_STDIN && frame.length > 0 && streams->input >= 0) {
    streams->unwritten = frame;
    streams->written = 0;
    return true;
  }
  if (frame.type == FRAME_STDIN && frame.length == 0 && streams->ends_with_input) return false;
  /* A terminal has no end of input, and its descriptor is still wanted for resizing. */
  if (frame.type == FRAME_STDIN && !streams->is_terminal) close_fd(&streams->input);
  if (frame.type == FRAME_RESIZE && sscanf(frame.payload, "%hu %hu", &size.ws_col, &size.ws_row) == 2)
    ioctl(streams->input, TIOCSWINSZ, &size);
  free_frame(&frame);
  return true;
}

int copy_streams_until(struct streams *streams, const int others[2], bool until_output_ends) {
  enum { PEER, INPUT, OUTPUT, ERRORS, OTHERS };
  while (!until_output_ends || streams->output >= 0 || streams->errors >= 0) {
    bool is_backed_up = streams->unwritten.payload;
    struct pollfd events[] = {
        [PEER] = {streams->peer, is_backed_up ? POLLRDHUP : POLLIN, 0},
        [INPUT] = {is_backed_up ? streams->input : -1, POLLOUT, 0},
        [OUTPUT] = {streams->output, POLLIN, 0},
        [ERRORS] = {streams->errors, POLLIN, 0},
        [OTHERS] = {others[0], POLLIN, 0},
        {others[1], POLLIN, 0},
    };
    poll(events, COUNT(events), -1);
    if (events[PEER].revents && (is_backed_up || !take_frame(streams))) return STREAMS_PEER_LEFT;
    if (events[INPUT].revents) write_input(streams);
    if (events[OUTPUT].revents) send_output(streams, &streams->output, FRAME_STDOUT);
    if (events[ERRORS].revents) send_output(streams, &streams->errors, FRAME_STDERR);
    for (int other = 0; other < 2; other++)
      if (events[OTHERS + other].revents) return other;
  }
  return STREAMS_OUTPUT_ENDED;
}

void copy_remaining_output(struct streams *streams) {
  for (int i = 0; i < MAX_DRAINED_CHUNKS && send_output(streams, &streams->output, FRAME_STDOUT); i++) {}
  for (int i = 0; i < MAX_DRAINED_CHUNKS && send_output(streams, &streams->errors, FRAME_STDERR); i++) {}
}
