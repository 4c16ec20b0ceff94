#include "processes/holder.h"

#include <fcntl.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/reap.h"
#include "base/sockets.h"
#include "base/syscalls.h"
#include "container/namespaces.h"
#include "container/overlay.h"
#include "container/privileges.h"
#include "container/rootfs.h"
#include "container/userns.h"
#include "processes/journal.h"
#include "processes/session.h"

struct holder {
  struct namespaces shared;
  bool has_shm, has_overlays;
  pid_t pod_init;
};

static void raise_loopback(void) {
  struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP | IFF_LOOPBACK | IFF_RUNNING};
  int fd = MUST(socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0), "make a socket");
  MUST(ioctl(fd, SIOCSIFFLAGS, &loopback), "bring up the pod's loopback");
  close(fd);
}

static void make_namespace(struct holder *holder, int self, enum namespace_kind kind, int flag) {
  must_make(unshare(flag), "the pod's namespaces");
  holder->shared.fd[kind] = open_namespace(self, kind);
}

/*
 * The shared memory is mounted in a namespace of the holder's own, and is all that remains of it. So the node's mount
 * table, which every start copies, does not grow, and the holder keeps none of the node's mounts busy.
 */
static void move_into_shm(const char *folder, const char *options) {
  must_make(unshare(CLONE_NEWNS), "a mount namespace");
  MUST(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL), "keep the pod's mounts from the node");
  MUST(mount("shm", folder, "tmpfs", MS_NOSUID | MS_NODEV | MS_NOEXEC, options), "mount the pod's shared memory");
  MUST(chdir(folder), "enter the pod's shared memory");
}

/* Overlays are mounted once for the whole pod, since two that shared an upper folder would not agree on its content. */
static void mount_overlays(const struct spec *spec) {
  if (mkdir("shm", 0) < 0 || chmod("shm", 01777) < 0 || mkdir("overlays", 0700) < 0) fail("make the pod's folders");
  int count = 0;
  FOR_EACH(each, spec, "overlay") {
    char target[32];
    snprintf(target, sizeof target, "overlays/%d", count++);
    mount_overlay_on_folder(field(each, 1), field(each, 2), field(each, 3), field(each, 4), target,
                            list_values(spec, "overlay-options"));
  }
}

/* PID 1 of a shared PID namespace. The containers can see it, so it keeps no descriptor and no capability. */
static pid_t start_pod_init(struct holder *holder, int proc) {
  int report[2];
  MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, report), "make a socket");
  pid_t init = must_make(syscall(SYS_clone, CLONE_NEWPID | SIGCHLD, 0, 0, 0, 0), "the pod's PID namespace");
  if (init == 0) {
    prctl(PR_SET_NAME, "pause");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    signal(SIGCHLD, SIG_IGN);
    report_failures_to(report[1]);
    struct namespaces own = no_namespaces();
    own.fd[NS_PID] = open_namespace(openat(proc, "self", O_PATH), NS_PID);
    close_all_but((int[]){report[1], own.fd[NS_PID]}, 2);
    prctl(PR_SET_DUMPABLE, 0);
    keep_capabilities(0);
    send_namespaces(report[1], &own);
    close_all_but(NULL, 0);
    for (;;) pause();
  }
  struct frame answer;
  close(report[1]);
  if (!receive_frame(report[0], &answer)) REFUSE("the pod's first process ended at once");
  if (answer.type == FRAME_FAILED) fail_with(answer.payload);
  holder->shared.fd[NS_PID] = parse_namespaces(&answer).fd[NS_PID];
  free_frame(&answer);
  close(report[0]);
  return init;
}

static void make_namespaces(struct holder *holder, const struct spec *spec) {
  int proc = MUST(open("/proc", O_PATH | O_CLOEXEC), "open /proc");
  int self = MUST(openat(proc, "self", O_PATH | O_CLOEXEC), "open /proc/self");
  directive users = find(spec, "user-namespace"), uts = find(spec, "own-uts"), ipc = find(spec, "own-ipc");
  if (users) {
    enter_user_namespace(field(users, 1), field(users, 2));
    holder->shared.fd[NS_USER] = open_namespace(self, NS_USER);
  }
  if (uts) make_namespace(holder, self, NS_UTS, CLONE_NEWUTS);
  if (*field(uts, 1)) MUST(sethostname(field(uts, 1), strlen(field(uts, 1))), "set the host name %s", field(uts, 1));
  if (ipc) make_namespace(holder, self, NS_IPC, CLONE_NEWIPC);
  if (find(spec, "own-network")) {
    make_namespace(holder, self, NS_NET, CLONE_NEWNET);
    raise_loopback();
  }
  FOR_EACH(sysctl, spec, "sysctl")
    MUST(write_setting(AT_FDCWD, field(sysctl, 1), field(sysctl, 2)), "set %s to %s", field(sysctl, 1), field(sysctl, 2));

  holder->has_shm = ipc;
  holder->has_overlays = find(spec, "overlay");
  if (ipc || holder->has_overlays || find(spec, "own-pids"))
    move_into_shm(find_value(spec, "mount-point"), field(ipc, 1));
  if (holder->has_overlays) mount_overlays(spec);
  if (find(spec, "own-pids")) {
    pivot_here();
    holder->pod_init = start_pod_init(holder, proc);
  }
  close(self);
  close(proc);
}

static void hand_out_namespaces(const struct holder *holder, int peer) {
  struct namespaces shared = holder->shared;
  const char *shm = holder->has_overlays ? "/shm" : "/";
  if (holder->has_shm) shared.fd[NS_SHM] = syscall(SYS_open_tree, AT_FDCWD, shm, TREE_CLONE | O_CLOEXEC);
  if (holder->has_overlays)
    shared.fd[NS_OVERLAYS] = syscall(SYS_open_tree, AT_FDCWD, "/overlays", TREE_CLONE | TREE_RECURSIVE | O_CLOEXEC);
  send_namespaces(peer, &shared);
  close_fd(&shared.fd[NS_SHM]);
  close_fd(&shared.fd[NS_OVERLAYS]);
}

static void answer_request(const struct holder *holder, int listener) {
  struct frame frame;
  int peer = accept_peer(listener);
  if (peer < 0) return;
  switch (receive_frame(peer, &frame) ? frame.type : FRAME_NONE) {
  case FRAME_NONE: break;
  case FRAME_WATCH:
    add_watcher(peer);
    peer = -1;
    break;
  case FRAME_NAMESPACES: hand_out_namespaces(holder, peer); break;
  case FRAME_DIAL:
    if (fork() == 0) serve_dial(peer, atoi(frame.payload));
    break;
  case FRAME_STOP:
    send_text(peer, FRAME_DONE, "");
    if (holder->pod_init > 0 && kill(holder->pod_init, SIGKILL) == 0) waitpid(holder->pod_init, NULL, 0);
    _exit(0);
  default: send_text(peer, FRAME_FAILED, "0 this pod's holder is older than the agent and lacks that request");
  }
  free_frame(&frame);
  close_fd(&peer);
}

void hold_sandbox(int creator, const struct spec *spec) {
  int listener = listen_on("socket"), exits = watch_children();
  struct holder holder = {.shared = no_namespaces()};
  open_journal(creator);
  make_namespaces(&holder, spec);
  if (!record_creation(getpid(), "")) _exit(0);
  /* Unless an init had to be hidden from the node's files, no one need wait for this. */
  if ((holder.has_shm || holder.has_overlays) && !holder.pod_init) pivot_here();
  for (;;) {
    struct pollfd events[] = {{listener, POLLIN, 0}, {exits, POLLIN, 0}};
    poll(events, COUNT(events), -1);
    int code;
    for (pid_t child; events[1].revents && (child = reap_child(exits, &code));)
      if (child == holder.pod_init) _exit(1);
    if (events[0].revents) answer_request(&holder, listener);
  }
}
