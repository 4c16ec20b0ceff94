/*
 * Usage: skiff-netns NAMESPACE POD_IP [IDENTITY]
 *
 * Stays in a sealed pod's network namespace and makes sockets there for the relay, its parent. With IDENTITY, it
 * refuses any namespace but the one that gave it. It ends when the channel closes.
 *
 *   The relay sends                    and gets
 *                                      {"identity"} once the namespace is ready
 *   "ID listen ADDRESS PORT"           {"id"} with a listening TCP socket, or {"id", "errno"}
 *   "ID bind ADDRESS PORT"             the same with a UDP socket
 *   "ID connect ADDRESS PORT [FROM]"   the same with a connection, which seems to come from the address FROM
 *                                      {"refused", "port"} when the pod tried an address where nothing listens
 */
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#include "channel.h"
#include "fail.h"
#include "namespace.h"
#include "refusals.h"

#define MAX_CONNECTING 512
#define SYN_RETRIES 2 /* 7 s in all, for a pod whose backlog is full */
#define REFUSALS_PER_SECOND 200

enum { FROM_RELAY, REFUSED_IPV4, REFUSED_IPV6, FIRST_CONNECTING };

static struct pollfd events[FIRST_CONNECTING + MAX_CONNECTING];
static unsigned request_ids[FIRST_CONNECTING + MAX_CONNECTING];
static nfds_t event_count = FIRST_CONNECTING;

static void answer(unsigned id, int error, int fd, const char *type, int family) {
  if (error) send_message("{\"id\":%u,\"errno\":%d}", id, error);
  else send_socket(id, fd, type, family);
  close(fd);
}

static int open_socket(const union address *address, int type) {
  int fd = socket(address->any.sa_family, type | SOCK_NONBLOCK, 0);
  /* IPv6 does not count an address as its own for being routed to loopback. */
  if (fd >= 0) setsockopt(fd, IPPROTO_IP, IP_FREEBIND, &(int){1}, sizeof(int));
  return fd;
}

static void serve_at(unsigned id, const union address *address, bool is_tcp) {
  int fd = open_socket(address, is_tcp ? SOCK_STREAM : SOCK_DGRAM);
  /* A killed relay's connections linger on the port. */
  if (fd >= 0 && is_tcp) setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
  bool failed = fd < 0 || bind(fd, &address->any, sizeof *address) < 0 || (is_tcp && listen(fd, SOMAXCONN) < 0);
  answer(id, failed ? errno : 0, fd, is_tcp ? "net.Server" : "dgram.Socket", address->any.sa_family);
}

/* Returns the socket, or -1 with errno set. */
static int start_connecting(const union address *address, const char *from) {
  int fd = open_socket(address, SOCK_STREAM);
  if (fd < 0) return -1;
  setsockopt(fd, IPPROTO_TCP, TCP_SYNCNT, &(int){SYN_RETRIES}, sizeof(int));
  /* Choosing the port only at connect keeps it from being taken on every address. */
  setsockopt(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, &(int){1}, sizeof(int));
  union address source;
  bool has_source = parse_address(from, 0, &source) && source.any.sa_family == address->any.sa_family;
  if ((!has_source || bind(fd, &source.any, sizeof source) == 0) &&
      (connect(fd, &address->any, sizeof *address) == 0 || errno == EINPROGRESS))
    return fd;
  int error = errno;
  close(fd);
  errno = error;
  return -1;
}

static void connect_to(unsigned id, const union address *address, const char *from) {
  errno = EAGAIN;
  int fd = event_count < FIRST_CONNECTING + MAX_CONNECTING ? start_connecting(address, from) : -1;
  if (fd < 0) {
    answer(id, errno, -1, NULL, 0);
    return;
  }
  request_ids[event_count] = id;
  events[event_count++] = (struct pollfd){fd, POLLOUT, 0};
}

static void finish_connecting(void) {
  for (nfds_t i = event_count; i-- > FIRST_CONNECTING;) {
    if (!events[i].revents) continue;
    int error = 0;
    getsockopt(events[i].fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    answer(request_ids[i], error, events[i].fd, "net.Socket", 0);
    events[i] = events[--event_count];
    request_ids[i] = request_ids[event_count];
  }
}

static void handle_request(const char *line) {
  unsigned id, port;
  char verb[8], host[48], from[48] = "";
  union address address;
  /* Other lines are Node.js acknowledging a descriptor. */
  if (sscanf(line, "\"%u %7s %47s %u %47[^\"]", &id, verb, host, &port, from) < 4) return;
  if (!parse_address(host, port, &address)) answer(id, EINVAL, -1, NULL, 0);
  else if (strcmp(verb, "connect") == 0) connect_to(id, &address, from);
  else serve_at(id, &address, strcmp(verb, "listen") == 0);
}

/* Returns whether this second's share is used up. The rest then wait in the kernel, which drops what does not fit. */
static bool report_refusals(void) {
  static time_t second;
  static unsigned reported;
  if (time(NULL) != second) {
    second = time(NULL);
    reported = 0;
  }
  for (int i = REFUSED_IPV4; i <= REFUSED_IPV6; i++) {
    struct refusal refusal;
    if (events[i].revents && read_refusal(events[i].fd, &refusal))
      send_message("{\"refused\":\"%s\",\"port\":%u}", refusal.address, refusal.port);
    reported += events[i].revents != 0;
  }
  return reported >= REFUSALS_PER_SECOND;
}

int main(int count, char **arguments) {
  union address pod_ip;
  if (count < 3 || !parse_address(arguments[2], 0, &pod_ip)) REFUSE("usage: NAMESPACE POD_IP [IDENTITY]");
  const char *identity = enter_namespace(arguments[1]);
  if (count > 3 && strcmp(identity, arguments[3]) != 0) REFUSE("%s is no longer this pod's namespace", arguments[1]);
  /* Without root, this process now shares a user namespace with the pod. */
  prctl(PR_SET_DUMPABLE, 0);
  make_addresses_local(&pod_ip);

  fcntl(CHANNEL, F_SETFL, 0);
  events[FROM_RELAY] = (struct pollfd){CHANNEL, POLLIN, 0};
  events[REFUSED_IPV4].fd = watch_refusals(AF_INET);
  events[REFUSED_IPV6].fd = watch_refusals(AF_INET6);
  send_message("{\"identity\":\"%s\"}", identity);
  for (bool resting = false;; resting = report_refusals()) {
    events[REFUSED_IPV4].events = events[REFUSED_IPV6].events = resting ? 0 : POLLIN;
    if (poll(events, event_count, resting ? 250 : -1) < 0) continue;
    finish_connecting();
    if (events[FROM_RELAY].revents) receive_lines(handle_request);
  }
}
