#include "namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fail.h"

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif
#define LOOPBACK_INDEX 1

struct request {
  struct nlmsghdr header;
  char body[128];
};

static int open_netlink(void) {
  int netlink = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
  if (netlink < 0) FAIL("cannot open a netlink socket");
  return netlink;
}

/* Some kernels give every namespace tunnel devices such as sit0. They are down, and lead nowhere. */
static void require_only_loopback(int any_socket, const char *path) {
  struct if_nameindex *interfaces = if_nameindex();
  if (!interfaces) FAIL("cannot list the interfaces of %s", path);
  for (struct if_nameindex *each = interfaces; each->if_index; each++) {
    struct ifreq state = {0};
    snprintf(state.ifr_name, sizeof state.ifr_name, "%s", each->if_name);
    if (ioctl(any_socket, SIOCGIFFLAGS, &state) < 0) FAIL("cannot inspect %s in %s", each->if_name, path);
    if ((state.ifr_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP)
      REFUSE("%s has the interface %s, and a sealed pod may have only loopback", path, each->if_name);
  }
  if_freenameindex(interfaces);
}

const char *enter_namespace(const char *path) {
  struct stat own, target;
  int net = open(path, O_RDONLY | O_NONBLOCK);
  if (net < 0 || fstat(net, &target) < 0) FAIL("cannot open %s", path);
  if (stat("/proc/self/ns/net", &own) < 0) FAIL("cannot find the node's network namespace");
  if (own.st_dev == target.st_dev && own.st_ino == target.st_ino) REFUSE("%s is the node's own network", path);
  if (setns(net, CLONE_NEWNET) < 0) {
    /* Without root, the right to enter comes from the user namespace that owns it. So does that to bind low ports. */
    int owner = errno == EPERM ? ioctl(net, NS_GET_USERNS) : -1;
    if (owner < 0 || setns(owner, CLONE_NEWUSER) < 0 || setns(net, CLONE_NEWNET) < 0) FAIL("cannot enter %s", path);
    close(owner);
  }
  close(net);

  int netlink = open_netlink();
  require_only_loopback(netlink, path);
  /* Inode numbers are used again. Cookies are not, but came only with Linux 5.14. */
  uint64_t cookie = 0;
  getsockopt(netlink, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){sizeof cookie});
  close(netlink);
  static char identity[48];
  snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)target.st_ino, (uintmax_t)cookie);
  return identity;
}

static void append(struct request *request, const void *bytes, size_t length) {
  memcpy((char *)request + request->header.nlmsg_len, bytes, length);
  request->header.nlmsg_len += NLMSG_ALIGN(length);
}

static void append_attribute(struct request *request, int type, const void *value, size_t length) {
  append(request, &(struct rtattr){.rta_len = RTA_LENGTH(length), .rta_type = type}, sizeof(struct rtattr));
  append(request, value, length);
}

static struct request begin_request(int type, int flags, const void *message, size_t length) {
  struct request request = {
      .header = {.nlmsg_len = NLMSG_HDRLEN, .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags}};
  append(&request, message, length);
  return request;
}

/* False, with errno set, if the kernel refuses. */
static bool submit(int netlink, const struct request *request) {
  struct {
    struct nlmsghdr header;
    struct nlmsgerr result;
  } answer;
  if (send(netlink, request, request->header.nlmsg_len, 0) < 0) return false;
  if (recv(netlink, &answer, sizeof answer, 0) < 0) return false;
  errno = -answer.result.error;
  return errno == 0 || errno == EEXIST;
}

static bool raise_loopback(int netlink) {
  struct ifinfomsg link = {.ifi_index = LOOPBACK_INDEX, .ifi_flags = IFF_UP, .ifi_change = IFF_UP};
  struct request request = begin_request(RTM_SETLINK, 0, &link, sizeof link);
  return submit(netlink, &request);
}

static bool add_address(int netlink, const union address *address) {
  size_t length;
  const void *bytes = address_bytes(address, &length);
  struct ifaddrmsg message = {.ifa_family = address->any.sa_family,
                              .ifa_prefixlen = length * 8,
                              .ifa_flags = IFA_F_NODAD,
                              .ifa_index = LOOPBACK_INDEX};
  struct request request = begin_request(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, &message, sizeof message);
  append_attribute(&request, IFA_LOCAL, bytes, length);
  return submit(netlink, &request);
}

/* Programs find their own address by asking for the source of a route, so that must be the pod's IP. */
static bool add_local_route(int netlink, int family, const union address *pod_ip) {
  struct rtmsg route = {.rtm_family = family,
                        .rtm_table = RT_TABLE_LOCAL,
                        .rtm_protocol = RTPROT_STATIC,
                        .rtm_scope = RT_SCOPE_HOST,
                        .rtm_type = RTN_LOCAL};
  struct request request = begin_request(RTM_NEWROUTE, NLM_F_CREATE | NLM_F_REPLACE, &route, sizeof route);
  append_attribute(&request, RTA_OIF, &(int){LOOPBACK_INDEX}, sizeof(int));
  size_t length;
  const void *bytes = address_bytes(pod_ip, &length);
  /* IPv6 picks that source by itself. */
  if (family == AF_INET && pod_ip->any.sa_family == AF_INET) append_attribute(&request, RTA_PREFSRC, bytes, length);
  return submit(netlink, &request);
}

void make_addresses_local(const union address *pod_ip) {
  int netlink = open_netlink();
  if (!raise_loopback(netlink)) FAIL("cannot bring up the pod's loopback");
  if (!add_address(netlink, pod_ip)) FAIL("cannot give the pod its IP");
  if (!add_local_route(netlink, AF_INET, pod_ip)) FAIL("cannot make every address local");
  /* The kernel may have no IPv6. */
  if (!add_local_route(netlink, AF_INET6, pod_ip) && pod_ip->any.sa_family == AF_INET6)
    FAIL("cannot make every IPv6 address local");
  close(netlink);
}
