#include "base/sockets.h"

#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/fail.h"

#define PEER_TIMEOUT_SECONDS 5

static struct sockaddr_un make_address(const char *name) {
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  if (strlen(name) >= sizeof address.sun_path) REFUSE("the socket name %s is too long", name);
  strcpy(address.sun_path, name);
  return address;
}

int listen_on(const char *name) {
  struct sockaddr_un address = make_address(name);
  int fd = MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
  MUST(bind(fd, (struct sockaddr *)&address, sizeof address), "make the socket %s", name);
  MUST(listen(fd, SOMAXCONN), "listen on %s", name);
  return fd;
}

int connect_to(const char *name) {
  struct sockaddr_un address = make_address(name);
  int fd = MUST(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0), "make a socket");
  MUST(connect(fd, (struct sockaddr *)&address, sizeof address), "reach %s", name);
  return fd;
}

int accept_peer(int listener) {
  int peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
  if (peer >= 0) set_socket_timeout(peer, PEER_TIMEOUT_SECONDS);
  return peer;
}

void set_socket_timeout(int socket, int seconds) {
  struct timeval limit = {.tv_sec = seconds};
  setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  setsockopt(socket, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
}
