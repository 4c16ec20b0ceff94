#include "relay.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "io.h"

/* More than a pipe can hold, so that a writer that is still alive cannot keep a drain going for ever. */
#define MAX_DRAINED_CHUNKS 64

/* Returns whether there may be more to read at once. */
static bool send_output(struct relay *relay, int *from, enum frame_type type) {
  char chunk[RELAY_CHUNK_BYTES];
  ssize_t length = *from < 0 ? 0 : read(*from, chunk, sizeof chunk);
  if (length > 0) return send_frame(relay->peer, type, chunk, length);
  if (length == 0 || errno != EAGAIN) close_fd(from);
  return false;
}

static void write_input(struct relay *relay) {
  struct frame *frame = &relay->unwritten;
  ssize_t length = write(relay->input, frame->payload + relay->written, frame->length - relay->written);
  if (length < 0 && errno == EAGAIN) return;
  if (length < 0) close_fd(&relay->input);
  else relay->written += length;
  if (length < 0 || relay->written == frame->length) free_frame(frame);
}

static bool take_frame(struct relay *relay) {
  struct frame frame;
  struct winsize size = {0};
  if (!receive_frame(relay->peer, &frame)) return false;
  if (frame.type == FRAME_STDIN && frame.length > 0 && relay->input >= 0) {
    relay->unwritten = frame;
    relay->written = 0;
    return true;
  }
  if (frame.type == FRAME_STDIN && frame.length == 0 && relay->ends_with_input) return false;
  /* A terminal has no end of input, and its descriptor is still wanted for resizing. */
  if (frame.type == FRAME_STDIN && !relay->is_terminal) close_fd(&relay->input);
  if (frame.type == FRAME_RESIZE && sscanf(frame.payload, "%hu %hu", &size.ws_col, &size.ws_row) == 2)
    ioctl(relay->input, TIOCSWINSZ, &size);
  free_frame(&frame);
  return true;
}

int relay_until(struct relay *relay, const int others[2], bool until_output_ends) {
  enum { PEER, INPUT, OUTPUT, ERRORS, OTHERS };
  while (!until_output_ends || relay->output >= 0 || relay->errors >= 0) {
    bool is_backed_up = relay->unwritten.payload;
    struct pollfd events[] = {
        [PEER] = {relay->peer, is_backed_up ? POLLRDHUP : POLLIN, 0},
        [INPUT] = {is_backed_up ? relay->input : -1, POLLOUT, 0},
        [OUTPUT] = {relay->output, POLLIN, 0},
        [ERRORS] = {relay->errors, POLLIN, 0},
        [OTHERS] = {others[0], POLLIN, 0},
        {others[1], POLLIN, 0},
    };
    poll(events, COUNT(events), -1);
    if (events[PEER].revents && (is_backed_up || !take_frame(relay))) return RELAY_PEER_LEFT;
    if (events[INPUT].revents) write_input(relay);
    if (events[OUTPUT].revents) send_output(relay, &relay->output, FRAME_STDOUT);
    if (events[ERRORS].revents) send_output(relay, &relay->errors, FRAME_STDERR);
    for (int other = 0; other < 2; other++)
      if (events[OTHERS + other].revents) return other;
  }
  return RELAY_OUTPUT_ENDED;
}

void relay_remaining_output(struct relay *relay) {
  for (int i = 0; i < MAX_DRAINED_CHUNKS && send_output(relay, &relay->output, FRAME_STDOUT); i++) {}
  for (int i = 0; i < MAX_DRAINED_CHUNKS && send_output(relay, &relay->errors, FRAME_STDERR); i++) {}
}
