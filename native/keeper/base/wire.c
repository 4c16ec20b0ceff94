#include "base/wire.h"

#include <endian.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

struct __attribute__((packed)) header {
  uint8_t type;
  uint32_t length;
};

union fd_space {
  struct cmsghdr aligned;
  char bytes[CMSG_SPACE(MAX_PASSED_FDS * sizeof(int))];
};

static bool transmit(int socket, enum frame_type type, const void *payload, size_t length, const int *fds, int count) {
  struct header header = {type, htole32(length)};
  struct iovec parts[] = {{&header, sizeof header}, {(void *)payload, length}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  union fd_space space = {0};
  if (count > 0) {
    message.msg_control = &space;
    message.msg_controllen = CMSG_SPACE(count * sizeof(int));
    space.aligned.cmsg_len = CMSG_LEN(count * sizeof(int));
    space.aligned.cmsg_level = SOL_SOCKET;
    space.aligned.cmsg_type = SCM_RIGHTS;
    memcpy(CMSG_DATA(&space.aligned), fds, count * sizeof(int));
  }
  while (parts[0].iov_len + parts[1].iov_len > 0) {
    ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) return false;
    message.msg_controllen = 0;
    for (int i = 0; i < 2; i++) {
      size_t used = (size_t)sent < parts[i].iov_len ? (size_t)sent : parts[i].iov_len;
      parts[i] = (struct iovec){(char *)parts[i].iov_base + used, parts[i].iov_len - used};
      sent -= used;
    }
  }
  return true;
}

bool send_frame(int socket, enum frame_type type, const void *payload, size_t length) {
  return transmit(socket, type, payload, length, NULL, 0);
}

bool send_text(int socket, enum frame_type type, const char *text) {
  return send_frame(socket, type, text, strlen(text));
}

bool send_number(int socket, enum frame_type type, long number) {
  char text[24];
  snprintf(text, sizeof text, "%ld", number);
  return send_text(socket, type, text);
}

bool send_fds(int socket, enum frame_type type, const char *text, const int *fds, int count) {
  return transmit(socket, type, text, strlen(text), fds, count);
}

static bool receive_exactly(int socket, void *into, size_t length, struct frame *frame) {
  for (size_t done = 0; done < length;) {
    union fd_space space;
    struct iovec rest = {(char *)into + done, length - done};
    struct msghdr message = {.msg_iov = &rest, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = sizeof space};
    ssize_t received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC);
    if (received < 0 && errno == EINTR) continue;
    if (received <= 0) return false;
    if (message.msg_controllen > 0 && space.aligned.cmsg_type == SCM_RIGHTS) {
      frame->fd_count = (space.aligned.cmsg_len - CMSG_LEN(0)) / sizeof(int);
      memcpy(frame->fds, CMSG_DATA(&space.aligned), frame->fd_count * sizeof(int));
    }
    done += received;
  }
  return true;
}

bool receive_frame(int socket, struct frame *frame) {
  struct header header;
  *frame = (struct frame){0};
  if (!receive_exactly(socket, &header, sizeof header, frame) || le32toh(header.length) > MAX_PAYLOAD) return false;
  frame->type = header.type;
  frame->length = le32toh(header.length);
  frame->payload = calloc(frame->length + 1, 1);
  if (frame->payload && receive_exactly(socket, frame->payload, frame->length, frame)) return true;
  free_frame(frame);
  return false;
}

void free_frame(struct frame *frame) {
  free(frame->payload);
  frame->payload = NULL;
}
