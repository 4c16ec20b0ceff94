#include "namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/nsfs.h>
#include <net/if.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "fail.h"
#include "netlink.h"

#ifndef SO_NETNS_COOKIE
#define SO_NETNS_COOKIE 71
#endif

/* Some kernels give every namespace tunnel devices such as sit0. They are down, and lead nowhere. */
static void require_only_loopback(int any_socket, const char *path) {
  struct if_nameindex *interfaces = if_nameindex();
  if (!interfaces) FAIL("cannot list the interfaces of %s", path);
  for (struct if_nameindex *each = interfaces; each->if_index; each++) {
    struct ifreq state = {0};
    snprintf(state.ifr_name, sizeof state.ifr_name, "%s", each->if_name);
    if (ioctl(any_socket, SIOCGIFFLAGS, &state) < 0) FAIL("cannot inspect %s in %s", each->if_name, path);
    if ((state.ifr_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP)
      REFUSE("%s has the interface %s, and the relay serves only a namespace with none but loopback", path, each->if_name);
  }
  if_freenameindex(interfaces);
}

const char *enter_namespace(const char *path, const char *own_link) {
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
  if (!own_link || !if_nametoindex(own_link)) require_only_loopback(netlink, path);
  /* Inode numbers are used again. Cookies are not, but came only with Linux 5.14. */
  uint64_t cookie = 0;
  getsockopt(netlink, SOL_SOCKET, SO_NETNS_COOKIE, &cookie, &(socklen_t){sizeof cookie});
  close(netlink);
  static char identity[48];
  snprintf(identity, sizeof identity, "%ju:%ju", (uintmax_t)target.st_ino, (uintmax_t)cookie);
  return identity;
}
