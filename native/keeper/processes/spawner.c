#include "processes/spawner.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/keyctl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <time.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/sockets.h"
#include "base/syscalls.h"
#include "base/wire.h"
#include "processes/holder.h"
#include "processes/keeper.h"

#define SOCKET_NAME "spawner"
#define ALL_SEALS (F_SEAL_SEAL | F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_WRITE)
#define COMMAND_WORDS 2 /* "skiff-keeper spawn", which come before the arguments */

static _Noreturn void take_up(int creator, int null) {
  struct frame request;
  struct spec spec;
  dup2(null, STDIN_FILENO);
  close_all_but(&creator, 1);
  setsid();
  report_failures_to(creator);
  /* The agent connects ahead of need, so the request may be long in coming. */
  poll(&(struct pollfd){creator, POLLIN, 0}, 1, -1);
  if (!receive_frame(creator, &request)) _exit(1);
  if (!parse_spec(request.payload, request.length, &spec)) REFUSE("the request is malformed");
  MUST(chdir(find_value(&spec, "folder")), "enter %s", find_value(&spec, "folder"));
  prctl(PR_SET_NAME, request.type == FRAME_SANDBOX ? "skiff-pod" : "skiff-keeper");
  if (request.type == FRAME_SANDBOX) hold_sandbox(creator, &spec);
  keep_container(creator, &spec);
}

static void spawn(int creator, int null) {
  pid_t child = fork();
  if (child == 0) take_up(creator, null);
  if (child < 0) {
    char report[128];
    snprintf(report, sizeof report, "%d cannot start a process: %s", errno, strerror(errno));
    send_text(creator, FRAME_FAILED, report);
  }
  close(creator);
}

/*
 * A workload that executes /proc/self/exe gets hold of the file that its keeper runs from, and as root could change
 * it. So the keepers run from a sealed copy in memory, where the kernel allows one.
 */
static void run_from_sealed_copy(char **arguments) {
  int program = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
  int seals = fcntl(program, F_GET_SEALS);
  if (seals < 0 || (seals & ALL_SEALS) != ALL_SEALS) {
    int copy = syscall(SYS_memfd_create, "skiff-keeper", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    ssize_t copied;
    while ((copied = sendfile(copy, program, NULL, INT_MAX)) > 0) {}
    if (copied == 0 && fcntl(copy, F_ADD_SEALS, ALL_SEALS) == 0) fexecve(copy, arguments - COMMAND_WORDS, environ);
    close_fd(&copy);
  }
  close_fd(&program);
}

int spawn_command(char **arguments) {
  run_from_sealed_copy(arguments);
  for (; *arguments; arguments++) MUST(write_setting(AT_FDCWD, *arguments, "0"), "enter the cgroup of %s", *arguments);
  prctl(PR_SET_NAME, "skiff-spawner");
  /* What ends the agent, or its whole service, is not meant for the keepers. */
  int ignored[] = {SIGCHLD, SIGPIPE, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
  for (size_t i = 0; i < COUNT(ignored); i++) signal(ignored[i], SIG_IGN);
  syscall(SYS_keyctl, KEYCTL_JOIN_SESSION_KEYRING, NULL); /* the operator's keys are not for workloads */
  tzset();                                                /* once here, not in every keeper's own pages */
  umask(022);

  int null = MUST(open("/dev/null", O_RDWR | O_CLOEXEC), "open /dev/null");
  unlink(SOCKET_NAME);
  int listener = listen_on(SOCKET_NAME);
  dup2(null, STDOUT_FILENO);
  dup2(null, STDERR_FILENO);
  for (struct pollfd events[] = {{listener, POLLIN, 0}, {STDIN_FILENO, POLLIN, 0}}; !events[1].revents;) {
    poll(events, COUNT(events), -1);
    int creator = events[0].revents ? accept_peer(listener) : -1;
    if (creator >= 0) spawn(creator, null);
  }
  return 0;
}
