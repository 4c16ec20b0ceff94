#include "workload.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "cgroup.h"
#include "fail.h"
#include "init.h"
#include "io.h"
#include "launch.h"
#include "rootfs.h"
#include "supervisor.h"
#include "syscalls.h"

/* What the child needs. */
struct birth {
  const struct spec *container, *command;
  const struct namespaces *joined;
  int control, streams[3];
};

static bool is_main(const struct birth *birth) { return birth->container == birth->command; }

/* Returns the master. It comes from the container's own /dev/pts, so that its name means something there. */
static int open_terminal(directive console) {
  int master = MUST(open("/dev/ptmx", O_RDWR | O_NOCTTY | O_CLOEXEC), "open a terminal");
  char name[32];
  if (unlockpt(master) < 0 || ptsname_r(master, name, sizeof name) != 0) fail("unlock a terminal");
  int terminal = MUST(open(name, O_RDWR | O_CLOEXEC), "open %s", name);
  MUST(ioctl(terminal, TIOCSCTTY, 0), "take %s", name);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) dup2(terminal, fd);
  if (console) {
    const char *path = field(console, 1);
    TRY(mknod(path, S_IFREG | 0600, 0));
    MUST(mount(name, path, NULL, MS_BIND, NULL), "mount %s on %s", name, path);
  }
  return master;
}

static struct namespaces confine(const struct birth *birth) {
  struct namespaces own = no_namespaces();
  int self = MUST(open("/proc/self", O_PATH | O_CLOEXEC), "open /proc/self");
  /* A command always gets a cgroup namespace, which marks all its descendants. Linux has them since 4.6. */
  if ((!is_main(birth) || find(birth->container, "own-cgroup-view")) && unshare(CLONE_NEWCGROUP) == 0)
    own.fd[NS_CGROUP] = open_namespace(self, NS_CGROUP);
  if (!is_main(birth)) {
    enter_namespace(birth->joined, NS_MOUNT);
    return own;
  }
  take_shared_mounts(birth->container);
  MUST(unshare(CLONE_NEWNS), "make a mount namespace");
  own.fd[NS_MOUNT] = open_namespace(self, NS_MOUNT);
  if (find(birth->container, "own-pids") || birth->joined->fd[NS_PID] >= 0) own.fd[NS_PID] = open_namespace(self, NS_PID);
  enter_new_root(birth->container, birth->joined->fd[NS_SHM]);
  return own;
}

static _Noreturn void be_born(const struct birth *birth) {
  bool under_proot = find(birth->container, "launcher");
  setsid();
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    if (birth->streams[fd] >= 0) dup2(birth->streams[fd], fd);
  /* Without the right to lower it, the score stays the agent's own. */
  if (find(birth->container, "oom-score"))
    write_setting(AT_FDCWD, "/proc/self/oom_score_adj", value_of(birth->container, "oom-score"));
  directive apparmor = find(birth->container, "apparmor");
  if (apparmor && write_setting(AT_FDCWD, field(apparmor, 1), field(apparmor, 2)) < 0)
    fail("enter the AppArmor profile, which must be loaded on the node (%s)", field(apparmor, 2));

  struct namespaces own = under_proot ? no_namespaces() : confine(birth);
  if (find(birth->command, "tty")) own.fd[NS_TERMINAL] = open_terminal(find(birth->command, "console"));
  /* The container's own, so that `chown app /dev/stdin` does not give away the machine's. */
  else if (!find(birth->command, "stdin")) dup2(MUST(open("/dev/null", O_RDWR), "open /dev/null"), STDIN_FILENO);
  /* No descriptor may lead back to the node's files when paths inside the container are next resolved. */
  close_all_but((int[]){birth->control, own.fd[NS_PID], own.fd[NS_CGROUP], own.fd[NS_MOUNT], own.fd[NS_TERMINAL]}, 5);
  struct account account;
  if (!under_proot) assume_identity(birth->container, &account);

  struct frame start;
  if (!send_namespaces(birth->control, &own) || !receive_frame(birth->control, &start)) _exit(KILLED_EXIT_CODE);
  if (under_proot) execute_launcher(birth->container, birth->control);
  if (is_main(birth) && find(birth->container, "own-pids") && find(birth->container, "init")) fork_under_init();
  execute(birth->container, birth->command, &account);
}

static pid_t fork_child(const struct birth *birth, unsigned long flags) {
  pid_t child = MUST(fork_into_cgroup(birth->container, flags), "start a process");
  if (child > 0) return child;
  report_failures_to(birth->control);
  be_born(birth);
}

/* Entering a PID namespace would put all of the caller's later children in it, so a go-between does that. */
static pid_t fork_child_among_pids(const struct birth *birth) {
  int told[2];
  MUST(pipe2(told, O_CLOEXEC), "make a pipe");
  pid_t child = 0, go_between = MUST(fork(), "start a process");
  if (go_between == 0) {
    report_failures_to(birth->control);
    prctl(PR_SET_NAME, "skiff-exec");
    enter_namespace(birth->joined, NS_PID);
    child = fork_child(birth, CLONE_PARENT);
    _exit(write(told[1], &child, sizeof child) < 0);
  }
  close(told[1]);
  TRY(read(told[0], &child, sizeof child));
  close(told[0]);
  waitpid(go_between, NULL, 0);
  return child;
}

static void make_pipe(int *reading, int *writing) {
  int ends[2];
  MUST(pipe2(ends, O_CLOEXEC), "make a pipe");
  *reading = ends[0];
  *writing = ends[1];
}

static bool died(struct workload *workload, const char *report) {
  workload->failure = (struct frame){.type = FRAME_FAILED, .payload = strdup(report)};
  return false;
}

bool prepare_workload(struct workload *workload, const struct spec *container, const struct spec *command,
                      const struct namespaces *joined) {
  int control[2];
  MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control), "make a socket");
  *workload = (struct workload){.control = control[0], .input = -1, .output = -1, .errors = -1, .own = no_namespaces()};
  struct birth birth = {container, command, joined, control[1], {-1, -1, -1}};
  if (!find(command, "tty")) {
    if (find(command, "stdin")) make_pipe(&birth.streams[STDIN_FILENO], &workload->input);
    make_pipe(&workload->output, &birth.streams[STDOUT_FILENO]);
    make_pipe(&workload->errors, &birth.streams[STDERR_FILENO]);
  }

  if (joined->fd[NS_PID] >= 0) workload->child = fork_child_among_pids(&birth);
  else workload->child = fork_child(&birth, is_main(&birth) && find(container, "own-pids") ? CLONE_NEWPID : 0);
  close(birth.control);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) close_fd(&birth.streams[fd]);

  struct frame answer;
  if (!receive_frame(workload->control, &answer))
    return died(workload, "0 the process was killed before it could start; its memory limit may be too low");
  if (answer.type == FRAME_FAILED) {
    workload->failure = answer;
    return false;
  }
  workload->own = namespaces_in(&answer);
  free_frame(&answer);
  if (workload->own.fd[NS_TERMINAL] >= 0) {
    workload->output = workload->own.fd[NS_TERMINAL];
    workload->input = fcntl(workload->output, F_DUPFD_CLOEXEC, 0);
    workload->own.fd[NS_TERMINAL] = -1;
  }
  int ends[] = {workload->input, workload->output, workload->errors};
  for (size_t i = 0; i < COUNT(ends); i++)
    if (ends[i] >= 0) set_nonblocking(ends[i]);
  workload->container = container;
  workload->command = command;
  return true;
}

bool release_workload(struct workload *workload) {
  bool under_proot = find(workload->container, "launcher");
  send_text(workload->control, FRAME_START, "");
  if (under_proot) brief_supervisor(workload->control, workload->container, workload->command);

  struct frame answer;
  bool answered = receive_frame(workload->control, &answer);
  if (answered && answer.type == FRAME_FAILED) {
    workload->failure = answer;
    return false;
  }
  if (!under_proot) {
    /* The socket closed on exec. */
    workload->pid = workload->child;
    close_fd(&workload->control);
    return true;
  }
  if (!answered) return died(workload, "0 proot ended before the program started; see the container's log");
  workload->pid = atoi(answer.payload);
  free_frame(&answer);
  return true;
}

int supervised_exit_code(struct workload *workload) {
  struct frame report;
  int code = receive_frame(workload->control, &report) ? atoi(report.payload) : KILLED_EXIT_CODE;
  free_frame(&report);
  close_fd(&workload->control);
  return code;
}
