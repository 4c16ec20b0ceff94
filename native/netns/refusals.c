#include "refusals.h"

#include <arpa/inet.h>
#include <linux/filter.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include "address.h"

#define IPV4_SOURCE 12
#define TCP_SEQUENCE 4
#define TCP_FLAGS 13
#define HEADERS_BYTES 80

int watch_refusals(int family) {
  /* A closed port answers with RST, ACK and sequence number 0. X is the TCP header's offset: IPv6 strips its own. */
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, IPV4_SOURCE),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IN_LOOPBACKNET, 6, 0),
      BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0),
      BPF_STMT(BPF_LD | BPF_B | BPF_IND, TCP_FLAGS),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TH_RST | TH_ACK, 0, 3),
      BPF_STMT(BPF_LD | BPF_W | BPF_IND, TCP_SEQUENCE),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, HEADERS_BYTES),
      BPF_STMT(BPF_RET | BPF_K, 0),
  };
  unsigned ipv4_steps = family == AF_INET ? 0 : 3;
  struct sock_fprog filter = {sizeof steps / sizeof *steps - ipv4_steps, steps + ipv4_steps};
  int watcher = socket(family, SOCK_RAW | SOCK_NONBLOCK, IPPROTO_TCP);
  if (watcher < 0 || setsockopt(watcher, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0) {
    close(watcher);
    return -1;
  }
  /* A running pod's packets may have come before the filter did. */
  for (char byte; recv(watcher, &byte, 1, 0) >= 0;) {}
  return watcher;
}

bool read_refusal(int watcher, struct refusal *refusal) {
  unsigned char packet[HEADERS_BYTES] = {0};
  union address source;
  if (recvfrom(watcher, packet, sizeof packet, 0, &source.any, &(socklen_t){sizeof source}) < 0) return false;
  const unsigned char *tcp = packet + (source.any.sa_family == AF_INET ? (packet[0] & 0xf) * 4 : 0);
  refusal->port = tcp[0] << 8 | tcp[1];
  size_t length;
  return inet_ntop(source.any.sa_family, address_bytes(&source, &length), refusal->address, sizeof refusal->address);
}
