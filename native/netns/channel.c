#include "channel.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* Room for the largest packet, in hexadecimal. */
#define LINE_BYTES (2 * 65536 + 64)

static void send_line(char *line, int fd) {
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof fd)];
  } rights = {.header = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
  memcpy(CMSG_DATA(&rights.header), &fd, sizeof fd);
  struct iovec parts[] = {{line, strlen(line)}, {"\n", 1}};
  struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
  if (fd >= 0) {
    message.msg_control = &rights;
    message.msg_controllen = sizeof rights;
  }
  if (sendmsg(CHANNEL, &message, MSG_NOSIGNAL) < 0) _exit(0);
}

void send_message(const char *format, ...) {
  static char line[LINE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  send_line(line, -1);
}

void send_socket(unsigned id, int fd, const char *type, int family) {
  char line[128];
  snprintf(line, sizeof line, "{\"cmd\":\"NODE_HANDLE\",\"type\":\"%s\",\"dgramType\":\"udp%d\",\"msg\":{\"id\":%u}}",
           type, family == AF_INET ? 4 : 6, id);
  send_line(line, fd);
}

void receive_lines(void (*handle)(const char *line)) {
  static char buffer[LINE_BYTES];
  static size_t held;
  ssize_t count = read(CHANNEL, buffer + held, sizeof buffer - held);
  if (count <= 0) _exit(0);
  char *line = buffer, *end = buffer + held + count;
  for (char *newline; (newline = memchr(line, '\n', end - line)); line = newline + 1) {
    *newline = '\0';
    handle(line);
  }
  held = end - line;
  memmove(buffer, line, held);
}
