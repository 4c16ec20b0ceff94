#include "routes.h"

#include <fcntl.h>
#include <linux/fib_rules.h>
#include <linux/veth.h>
#include <net/if.h>
#include <string.h>
#include <unistd.h>

#include "fail.h"
#include "netlink.h"

#define LOOPBACK_INDEX 1
#define TCP_TABLE 100
#define RULE_IP_PROTOCOL 22 /* FRA_IP_PROTO, which headers before Linux 4.17 lack */

static bool raise_link(int netlink, int index) {
  struct ifinfomsg link = {.ifi_index = index, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
  struct request request = begin_request(RTM_SETLINK, 0, &link, sizeof link);
  return submit(netlink, &request);
}

static bool add_address(int netlink, int index, const union address *address) {
  size_t length;
  const void *bytes = address_bytes(address, &length);
  struct ifaddrmsg message = {.ifa_family = address->any.sa_family,
                              .ifa_prefixlen = length * 8,
                              .ifa_flags = IFA_F_NODAD,
                              .ifa_index = index};
  struct request request = begin_request(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, &message, sizeof message);
  append_attribute(&request, IFA_LOCAL, bytes, length);
  return submit(netlink, &request);
}

/* Programs find their own address by asking for the source of a route, so that must be the pod's IP. */
static bool add_default_route(int netlink, int family, int table, int index, const union address *pod_ip) {
  bool is_local = table == RT_TABLE_LOCAL;
  struct rtmsg route = {.rtm_family = family,
                        .rtm_table = table,
                        .rtm_protocol = RTPROT_STATIC,
                        .rtm_scope = is_local ? RT_SCOPE_HOST : RT_SCOPE_LINK,
                        .rtm_type = is_local ? RTN_LOCAL : RTN_UNICAST};
  struct request request = begin_request(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &route, sizeof route);
  append_attribute(&request, RTA_OIF, &index, sizeof index);
  size_t length;
  const void *bytes = address_bytes(pod_ip, &length);
  /* IPv6 picks that source by itself. */
  if (family == AF_INET && pod_ip->any.sa_family == AF_INET) append_attribute(&request, RTA_PREFSRC, bytes, length);
  return submit(netlink, &request);
}

void make_addresses_local(const union address *pod_ip) {
  int netlink = open_netlink();
  if (!raise_link(netlink, LOOPBACK_INDEX)) FAIL("cannot bring up the pod's loopback");
  if (!add_address(netlink, LOOPBACK_INDEX, pod_ip)) FAIL("cannot give the pod its IP");
  if (!add_default_route(netlink, AF_INET, RT_TABLE_LOCAL, LOOPBACK_INDEX, pod_ip))
    FAIL("cannot make every address local");
  /* The kernel may have no IPv6. */
  if (!add_default_route(netlink, AF_INET6, RT_TABLE_LOCAL, LOOPBACK_INDEX, pod_ip) &&
      pod_ip->any.sa_family == AF_INET6)
    FAIL("cannot make every IPv6 address local");
  close(netlink);
}

/* The largest MTU and no offload keep each datagram in one packet, and each packet to one datagram. */
static bool add_veth_pair(int netlink, const char *name) {
  const unsigned mtu = 65535, segments = 1;
  struct ifinfomsg link = {.ifi_flags = IFF_NOARP, .ifi_change = IFF_NOARP};
  struct request request = begin_request(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &link, sizeof link);
  append_attribute(&request, IFLA_IFNAME, name, strlen(name) + 1);
  append_attribute(&request, IFLA_MTU, &mtu, sizeof mtu);
  append_attribute(&request, IFLA_GSO_MAX_SEGS, &segments, sizeof segments);
  struct rtattr *info = begin_nested(&request, IFLA_LINKINFO);
  append_attribute(&request, IFLA_INFO_KIND, "veth", sizeof "veth");
  struct rtattr *data = begin_nested(&request, IFLA_INFO_DATA);
  struct rtattr *peer = begin_nested(&request, VETH_INFO_PEER);
  append(&request, &link, sizeof link);
  append_attribute(&request, IFLA_IFNAME, DEAD_END, sizeof DEAD_END);
  append_attribute(&request, IFLA_MTU, &mtu, sizeof mtu);
  end_nested(&request, peer);
  end_nested(&request, data);
  end_nested(&request, info);
  return submit(netlink, &request);
}

static bool add_tcp_rule(int netlink) {
  struct fib_rule_hdr rule = {.family = AF_INET, .table = TCP_TABLE, .action = FR_ACT_TO_TBL};
  struct request request = begin_request(RTM_NEWRULE, NLM_F_CREATE | NLM_F_EXCL, &rule, sizeof rule);
  append_attribute(&request, FRA_PRIORITY, &(unsigned){TCP_TABLE}, sizeof(unsigned));
  append_attribute(&request, RULE_IP_PROTOCOL, &(unsigned char){IPPROTO_TCP}, 1);
  return submit(netlink, &request);
}

/* As Docker and containerd 2 do, unless the pod has set the sysctl itself or /proc/sys is read-only. */
static void open_low_ports(void) {
  char first[8] = "";
  int fd = open("/proc/sys/net/ipv4/ip_unprivileged_port_start", O_RDWR);
  if (fd < 0) return;
  if (read(fd, first, sizeof first - 1) > 0 && strcmp(first, "1024\n") == 0 && pwrite(fd, "0", 1, 0) < 0)
    FAIL("cannot let the pod's users listen on low ports");
  close(fd);
}

/*
 * TCP goes to loopback instead, by a route that is not a local one. A segment that comes that way reaches a socket
 * that is bound to its address with IP_TRANSPARENT. Any other is dropped without a reset, even if the pod listens on
 * that port. So a SYN waits until the relay has either answered or refused it.
 */
void add_dead_end(const union address *pod_ip) {
  int netlink = open_netlink();
  /* Under containerd, CNI has made an eth0, which is down. */
  const char *name = if_nametoindex(if_nametoindex(DEAD_END) ? "eth1" : "eth0") ? "eth1" : "eth0";
  if (!add_veth_pair(netlink, name))
    FAIL("cannot make the pod's %s (load the kernel's veth module, or set hostNetwork: true)", name);
  int index = if_nametoindex(name);
  if (!raise_link(netlink, LOOPBACK_INDEX) || !raise_link(netlink, if_nametoindex(DEAD_END)) ||
      !raise_link(netlink, index))
    FAIL("cannot bring up the pod's interfaces");
  if (!add_address(netlink, index, pod_ip)) FAIL("cannot give the pod its IP");
  if (!add_default_route(netlink, AF_INET, RT_TABLE_MAIN, index, pod_ip) ||
      !add_default_route(netlink, AF_INET, TCP_TABLE, LOOPBACK_INDEX, pod_ip) || !add_tcp_rule(netlink))
    FAIL("cannot give the pod its routes");
  open_low_ports();
  close(netlink);
}
