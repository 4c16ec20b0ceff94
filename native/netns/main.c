/*
 * Usage: skiff-netns sealed|routed NAMESPACE POD_IP [IDENTITY]
 *
 * Stays in a pod's network namespace and makes sockets there for the relay, its parent. With IDENTITY, it refuses any
 * namespace but the one that gave it. It ends when the channel closes.
 *
 *   The relay sends                         and gets
 *                                           {"identity"} once the namespace is ready
 *   "ID listen ADDRESS PORT"                {"id"} with a listening TCP socket, or {"id", "errno"}
 *   "ID bind ADDRESS PORT"                  the same with a UDP socket
 *   "ID connect ADDRESS PORT [PORT FROM]"   the same with a connection that seems to come from FROM; 0 is any port
 *                                           {"refused", "port"} when a sealed pod tried where nothing listens
 *                                           {"packet"} when a routed pod has sent one
 *   "inject PACKET"                         nothing; the pod gets the packet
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
#include "packets.h"
#include "refusals.h"
#include "routes.h"

#define MAX_CONNECTING 512
#define SYN_RETRIES 2 /* 7 s in all, for a pod whose backlog is full */
#define REFUSALS_PER_SECOND 200

enum { FROM_RELAY, REFUSED_IPV4, REFUSED_IPV6, PACKETS, FIRST_CONNECTING };

static union address pod_ip;
static struct pollfd events[FIRST_CONNECTING + MAX_CONNECTING];
static unsigned request_ids[FIRST_CONNECTING + MAX_CONNECTING];
static nfds_t event_count = FIRST_CONNECTING;

static void answer(unsigned id, int error, int fd, const char *type, int family) {
  if (error) send_message("{\"id\":%u,\"errno\":%d}", id, error);
  else send_socket(id, fd, type, family);
  close(fd);
}

static void set_option(int fd, int level, int name, int value) { setsockopt(fd, level, name, &value, sizeof value); }

static int open_socket(const union address *address, int type) {
  int fd = socket(address->any.sa_family, type | SOCK_NONBLOCK, 0);
  /* IPv6 does not count an address as its own for being routed to loopback. */
  if (fd >= 0) set_option(fd, IPPROTO_IP, IP_FREEBIND, 1);
  return fd;
}

static void serve_at(unsigned id, const union address *address, bool is_tcp) {
  int fd = open_socket(address, is_tcp ? SOCK_STREAM : SOCK_DGRAM);
  /* A killed relay's connections linger on the port. */
  if (fd >= 0 && is_tcp) set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  bool failed = fd < 0 || bind(fd, &address->any, sizeof *address) < 0 || (is_tcp && listen(fd, SOMAXCONN) < 0);
  answer(id, failed ? errno : 0, fd, is_tcp ? "net.Server" : "dgram.Socket", address->any.sa_family);
}

static bool bind_source(int fd, const union address *source) {
  set_option(fd, IPPROTO_IP, IP_TRANSPARENT, 1);
  /* Choosing the port only at connect keeps it from being taken on every address. */
  set_option(fd, IPPROTO_IP, IP_BIND_ADDRESS_NO_PORT, 1);
  /* The pod may listen on a given port itself, and only a socket under repair may share one with a listener. */
  set_option(fd, IPPROTO_TCP, TCP_REPAIR, 1);
  if (bind(fd, &source->any, sizeof *source) < 0) return false;
  set_option(fd, IPPROTO_TCP, TCP_REPAIR, 0);
  set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
  return true;
}

/* Returns the socket, or -1 with errno set. Meeting a SYN of the pod's makes a simultaneous open (RFC 9293, 3.5). */
static int start_connecting(const union address *address, const union address *source) {
  int fd = open_socket(address, SOCK_STREAM);
  if (fd < 0) return -1;
  set_option(fd, IPPROTO_TCP, TCP_SYNCNT, SYN_RETRIES);
  if ((!source || bind_source(fd, source)) &&
      (connect(fd, &address->any, sizeof *address) == 0 || errno == EINPROGRESS))
    return fd;
  int error = errno;
  close(fd);
  errno = error;
  return -1;
}

static void connect_to(unsigned id, const union address *address, const union address *source) {
  errno = EAGAIN;
  int fd = event_count < FIRST_CONNECTING + MAX_CONNECTING ? start_connecting(address, source) : -1;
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
  static const char inject[] = "\"inject ";
  if (strncmp(line, inject, strlen(inject)) == 0) {
    inject_packet(line + strlen(inject), &pod_ip);
    return;
  }
  unsigned id, port, from_port = 0;
  char verb[8], host[48], from[48] = "";
  /* Other lines are Node.js acknowledging a descriptor. */
  if (sscanf(line, "\"%u %7s %47s %u %u %47[^\"]", &id, verb, host, &port, &from_port, from) < 4) return;
  union address address, source;
  if (!parse_address(host, port, &address)) answer(id, EINVAL, -1, NULL, 0);
  else if (strcmp(verb, "connect") != 0) serve_at(id, &address, strcmp(verb, "listen") == 0);
  else if (parse_address(from, from_port, &source) && source.any.sa_family == address.any.sa_family)
    connect_to(id, &address, &source);
  else connect_to(id, &address, NULL);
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
  if (count < 4 || !parse_address(arguments[3], 0, &pod_ip)) REFUSE("usage: sealed|routed NAMESPACE POD_IP [IDENTITY]");
  bool is_routed = strcmp(arguments[1], "routed") == 0;
  const char *identity = enter_namespace(arguments[2], is_routed ? DEAD_END : NULL);
  if (count > 4 && strcmp(identity, arguments[4]) != 0) REFUSE("%s is no longer this pod's namespace", arguments[2]);
  /* Without root, this process now shares a user namespace with the pod. */
  prctl(PR_SET_DUMPABLE, 0);
  if (is_routed) add_dead_end(&pod_ip);
  else make_addresses_local(&pod_ip);

  fcntl(CHANNEL, F_SETFL, 0);
  events[FROM_RELAY] = (struct pollfd){CHANNEL, POLLIN, 0};
  events[REFUSED_IPV4].fd = is_routed ? -1 : watch_refusals(AF_INET);
  events[REFUSED_IPV6].fd = is_routed ? -1 : watch_refusals(AF_INET6);
  events[PACKETS] = (struct pollfd){is_routed ? watch_packets(&pod_ip) : -1, POLLIN, 0};
  send_message("{\"identity\":\"%s\"}", identity);
  for (bool resting = false;; resting = report_refusals()) {
    events[REFUSED_IPV4].events = events[REFUSED_IPV6].events = resting ? 0 : POLLIN;
    if (poll(events, event_count, resting ? 250 : -1) < 0) continue;
    finish_connecting();
    if (events[PACKETS].revents) report_packet(events[PACKETS].fd);
    if (events[FROM_RELAY].revents) receive_lines(handle_request);
  }
}
