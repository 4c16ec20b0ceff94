#include "stdio/output.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/io.h"
#include "base/sockets.h"
#include "base/wire.h"

#define CHUNK_BYTES (64 * 1024)
#define MAX_DRAINED_CHUNKS 512
#define MAX_TAPS 16
/* A reader slows the workload down, but one that takes nothing for this long is cut off. */
#define TAP_TIMEOUT_SECONDS 5

static int taps[MAX_TAPS][STREAM_COUNT];
static int tap_count;

static void remove_tap(int index) {
  tap_count--;
  for (enum stream stream = 0; stream < STREAM_COUNT; stream++) {
    close(taps[index][stream]);
    taps[index][stream] = taps[tap_count][stream];
  }
}

bool pump_output(int *from, enum stream stream) {
  static char chunk[CHUNK_BYTES];
  ssize_t length = *from < 0 ? 0 : read(*from, chunk, sizeof chunk);
  if (length <= 0) {
    if (length == 0 || errno != EAGAIN) close_fd(from);
    return false;
  }
  log_output(stream, chunk, length);
  for (int i = tap_count - 1; i >= 0; i--)
    if (!write_all(taps[i][stream], chunk, length)) remove_tap(i);
  return true;
}

bool tap_output(int copies[STREAM_COUNT]) {
  for (int i = tap_count - 1; i >= 0; i--)
    if (poll(&(struct pollfd){.fd = taps[i][STREAM_OUT]}, 1, 0) > 0) remove_tap(i);
  errno = EUSERS;
  if (tap_count == MAX_TAPS) return false;
  for (enum stream stream = 0; stream < STREAM_COUNT; stream++) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) return false;
    set_socket_timeout(ends[0], TAP_TIMEOUT_SECONDS);
    taps[tap_count][stream] = ends[0];
    copies[stream] = ends[1];
  }
  tap_count++;
  return true;
}

void drain_output(int *output, int *errors) {
  for (int i = 0; i < MAX_DRAINED_CHUNKS && pump_output(output, STREAM_OUT); i++) {}
  for (int i = 0; i < MAX_DRAINED_CHUNKS && pump_output(errors, STREAM_ERR); i++) {}
  finish_log();
  while (tap_count > 0) remove_tap(0);
}
