#include "packets.h"

#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>
#include <stddef.h>

#include "channel.h"
#include "fail.h"

#define TCP_FLAGS 13
#define HEADERS_BYTES 80
#define QUEUE_BYTES (4 << 20)

static unsigned char packet[IP_MAXPACKET];

int watch_packets(const union address *pod_ip) {
  unsigned own = ntohl(pod_ip->v4.sin_addr.s_addr);
  struct sock_filter steps[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct iphdr, saddr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, own, 0, 12),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct iphdr, daddr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, own, 10, 0),
      BPF_STMT(BPF_ALU | BPF_RSH | BPF_K, IN_CLASSA_NSHIFT),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IN_LOOPBACKNET, 8, 0),
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, offsetof(struct iphdr, protocol)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_TCP, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, IP_MAXPACKET),
      BPF_STMT(BPF_LDX | BPF_B | BPF_MSH, 0),
      BPF_STMT(BPF_LD | BPF_B | BPF_IND, TCP_FLAGS),
      BPF_STMT(BPF_ALU | BPF_AND | BPF_K, TH_SYN | TH_ACK | TH_RST),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TH_SYN, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, HEADERS_BYTES),
      BPF_STMT(BPF_RET | BPF_K, 0),
  };
  struct sock_fprog filter = {sizeof steps / sizeof *steps, steps};
  /* It gets nothing until it is bound, so no packet comes before the filter does. */
  struct sockaddr_ll every_link = {.sll_family = AF_PACKET, .sll_protocol = htons(ETH_P_IP)};
  int watcher = socket(AF_PACKET, SOCK_DGRAM | SOCK_NONBLOCK, 0);
  if (watcher < 0 || setsockopt(watcher, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter) < 0 ||
      bind(watcher, (struct sockaddr *)&every_link, sizeof every_link) < 0)
    FAIL("cannot watch the pod's packets");
  setsockopt(watcher, SOL_SOCKET, SO_RCVBUF, &(int){QUEUE_BYTES}, sizeof(int));
  return watcher;
}

void report_packet(int watcher) {
  static char hex[2 * sizeof packet + 1];
  ssize_t length = recv(watcher, packet, sizeof packet, 0);
  if (length <= 0) return;
  for (ssize_t i = 0; i < 2 * length; i++) hex[i] = "0123456789abcdef"[i % 2 ? packet[i / 2] & 15 : packet[i / 2] >> 4];
  hex[2 * length] = '\0';
  send_message("{\"packet\":\"%s\"}", hex);
}

static int read_digit(char digit) {
  if (digit >= '0' && digit <= '9') return digit - '0';
  return digit >= 'a' && digit <= 'f' ? digit - 'a' + 10 : -1;
}

void inject_packet(const char *hex, const union address *pod_ip) {
  static int sender = -1;
  if (sender < 0) sender = socket(AF_INET, SOCK_RAW | SOCK_NONBLOCK, IPPROTO_RAW);
  size_t length = 0;
  for (; length < sizeof packet && read_digit(hex[0]) >= 0 && read_digit(hex[1]) >= 0; hex += 2)
    packet[length++] = read_digit(hex[0]) << 4 | read_digit(hex[1]);
  sendto(sender, packet, length, 0, &pod_ip->any, sizeof pod_ip->v4);
}
