#include "tools.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/paths.h"
#include "container/landlock.h"
#include "container/overlay.h"
#include "container/remove.h"
#include "container/userns.h"

#define LOCKED_FD 3

int lock_command(char **arguments) {
  int kind = LOCK_EX, patience = LOCK_NB;
  for (; *arguments; arguments++) {
    if (strcmp(*arguments, "--shared") == 0) kind = LOCK_SH;
    else if (strcmp(*arguments, "--wait") == 0) patience = 0;
    else REFUSE("lock has no option %s", *arguments);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (flock(LOCKED_FD, kind | patience) == 0) return 0;
  if (errno != EWOULDBLOCK) fail("lock the file");
  return 1;
}

int notify_command(char **arguments) {
  const char *name = getenv("NOTIFY_SOCKET");
  struct sockaddr_un address = {.sun_family = AF_UNIX};
  if (!name || strlen(name) >= sizeof address.sun_path) REFUSE("NOTIFY_SOCKET does not name a socket");
  strcpy(address.sun_path, name);
  if (name[0] == '@') address.sun_path[0] = '\0';

  int fd = MUST(socket(AF_UNIX, SOCK_DGRAM, 0), "make a socket");
  MUST(connect(fd, (struct sockaddr *)&address, offsetof(struct sockaddr_un, sun_path) + strlen(name)), "reach %s", name);

  /* systemd believes the service's main process, so speak in its name where that is allowed. */
  union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(struct ucred))];
  } sender = {.header = {.cmsg_len = CMSG_LEN(sizeof(struct ucred)), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_CREDENTIALS}};
  memcpy(CMSG_DATA(&sender.header), &(struct ucred){getppid(), getuid(), getgid()}, sizeof(struct ucred));
  struct iovec text = {arguments[0], strlen(arguments[0])};
  struct msghdr message = {.msg_iov = &text, .msg_iovlen = 1, .msg_control = &sender, .msg_controllen = sizeof sender};
  if (sendmsg(fd, &message, 0) < 0) MUST(send(fd, text.iov_base, text.iov_len, 0), "write to %s", name);
  return 0;
}

int mount_tmpfs_command(char **arguments) {
  MUST(mount("tmpfs", arguments[0], "tmpfs", MS_NOSUID | MS_NODEV, arguments[1]), "mount a tmpfs on %s", arguments[0]);
  return 0;
}

int bind_beneath_command(char **arguments) {
  const char *target = arguments[2];
  int source = (arguments[3] ? open_without_links : open_beneath)(arguments[0], arguments[1]);
  struct stat status;
  MUST(fstat(source, &status), "examine %s", arguments[1]);
  int made = S_ISDIR(status.st_mode) ? mkdir(target, 0700) : mknod(target, S_IFREG | 0600, 0);
  if (made < 0 && errno != EEXIST) fail("make %s", target);
  MUST(mount(fd_path(source).text, target, NULL, MS_BIND | MS_REC, NULL), "mount %s on %s", arguments[1], target);
  return 0;
}

int statfs_command(char **arguments) {
  struct statfs status;
  MUST(statfs(arguments[0], &status), "reach %s", arguments[0]);
  return 0;
}

int remove_command(char **arguments) {
  remove_tree(arguments[0]);
  return 0;
}

int as_root_command(char **arguments) {
  enter_user_namespace(arguments[0], arguments[1]);
  execvp(arguments[2], arguments + 2);
  fail("run %s", arguments[2]);
}

int succeed_command(char **arguments) {
  (void)arguments;
  return 0;
}

int try_mounting_command(char **arguments) {
  (void)arguments;
  MUST(unshare(CLONE_NEWNS), "make a mount namespace");
  MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "make its mounts private");
  return 0;
}

int mount_overlay_command(char **arguments) {
  mount_overlay_on_folder(arguments[0], arguments[1], arguments[2], arguments[3], arguments[4], arguments + 5);
  return 0;
}

int isolate_network_command(char **arguments) {
  struct stat own, target;
  int namespace = MUST(open(arguments[0], O_RDONLY), "open %s", arguments[0]);
  if (fstat(namespace, &target) < 0 || stat("/proc/self/ns/net", &own) < 0) fail("examine %s", arguments[0]);
  if (own.st_dev == target.st_dev && own.st_ino == target.st_ino) REFUSE("%s is the node's own network", arguments[0]);
  MUST(setns(namespace, CLONE_NEWNET), "enter %s", arguments[0]);

  int fd = MUST(socket(AF_INET, SOCK_DGRAM, 0), "make a socket");
  struct if_nameindex *interfaces = if_nameindex();
  if (!interfaces) fail("list the interfaces of %s", arguments[0]);
  for (struct if_nameindex *each = interfaces; each->if_index; each++) {
    struct ifreq state = {0};
    snprintf(state.ifr_name, sizeof state.ifr_name, "%s", each->if_name);
    MUST(ioctl(fd, SIOCGIFFLAGS, &state), "examine the interface %s", each->if_name);
    if (state.ifr_flags & IFF_LOOPBACK) continue;
    state.ifr_flags &= ~IFF_UP;
    MUST(ioctl(fd, SIOCSIFFLAGS, &state), "take down the interface %s", each->if_name);
  }
  return 0;
}

int landlock_abi_command(char **arguments) {
  (void)arguments;
  return get_landlock_abi();
}
