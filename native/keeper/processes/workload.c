#include "processes/workload.h"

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

#include "base/fail.h"
#include "base/io.h"
#include "base/syscalls.h"
#include "container/cgroup.h"
#include "container/landlock.h"
#include "container/launch.h"
#include "container/rootfs.h"
#include "processes/init.h"
#include "processes/supervisor.h"

/* What the child needs. */
struct child_args {
  const struct spec *container, *command;
  const struct namespaces *joined;
  int control, streams[3];
};

static bool is_main(const struct child_args *args) { return args->container == args->command; }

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

static struct namespaces confine(const struct child_args *args) {
  struct namespaces own = no_namespaces();
  int self = MUST(open("/proc/self", O_PATH | O_CLOEXEC), "open /proc/self");
  /* A command always gets a cgroup namespace, which marks all its descendants. Linux has them since 4.6. */
  if ((!is_main(args) || find(args->container, "own-cgroup-view")) && unshare(CLONE_NEWCGROUP) == 0)
    own.fd[NS_CGROUP] = open_namespace(self, NS_CGROUP);
  if (!is_main(args)) {
    enter_namespace(args->joined, NS_MOUNT);
    return own;
  }
  take_shared_mounts(args->container);
  MUST(unshare(CLONE_NEWNS), "make a mount namespace");
  own.fd[NS_MOUNT] = open_namespace(self, NS_MOUNT);
  if (find(args->container, "own-pids") || args->joined->fd[NS_PID] >= 0) own.fd[NS_PID] = open_namespace(self, NS_PID);
  enter_new_root(args->container, args->joined->fd[NS_SHM], args->joined->fd[NS_OVERLAYS]);
  return own;
}

static _Noreturn void child_main(const struct child_args *args) {
  bool under_proot = find(args->container, "launcher");
  setsid();
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
    if (args->streams[fd] >= 0) dup2(args->streams[fd], fd);
  /* Without the right to lower it, the score stays the agent's own. */
  if (find(args->container, "oom-score"))
    write_setting(AT_FDCWD, "/proc/self/oom_score_adj", find_value(args->container, "oom-score"));
  directive apparmor = find(args->container, "apparmor");
  if (apparmor && write_setting(AT_FDCWD, field(apparmor, 1), field(apparmor, 2)) < 0)
    fail("enter the AppArmor profile, which must be loaded on the node (%s)", field(apparmor, 2));

  struct namespaces own = under_proot ? no_namespaces() : confine(args);
  if (find(args->command, "tty")) own.fd[NS_TERMINAL] = open_terminal(find(args->command, "console"));
  /* The container's own, so that `chown app /dev/stdin` does not give away the machine's. */
  else if (!find(args->command, "stdin")) dup2(MUST(open("/dev/null", O_RDWR), "open /dev/null"), STDIN_FILENO);
  apply_landlock(args->container);

  /* No descriptor may lead back to the node's files when paths inside the container are next resolved. */
  close_all_but((int[]){args->control, own.fd[NS_PID], own.fd[NS_CGROUP], own.fd[NS_MOUNT], own.fd[NS_TERMINAL]}, 5);
  struct account account;
  if (!under_proot) switch_to_user(args->container, &account);

  struct frame start;
  if (!send_namespaces(args->control, &own) || !receive_frame(args->control, &start)) _exit(KILLED_EXIT_CODE);
  if (under_proot) execute_launcher(args->container, args->control);
  if (is_main(args) && find(args->container, "own-pids") && find(args->container, "init")) fork_under_init();
  execute(args->container, args->command, &account);
}

static pid_t fork_child(const struct child_args *args, unsigned long flags) {
  pid_t child = MUST(fork_into_cgroup(args->container, flags), "start a process");
  if (child > 0) return child;
  report_failures_to(args->control);
  child_main(args);
}

/* Entering a PID namespace would put all of the caller's later children in it, so an intermediate process does that. */
static pid_t fork_child_among_pids(const struct child_args *args) {
  int told[2];
  MUST(pipe2(told, O_CLOEXEC), "make a pipe");
  pid_t child = 0, intermediate = MUST(fork(), "start a process");
  if (intermediate == 0) {
    report_failures_to(args->control);
    prctl(PR_SET_NAME, "skiff-exec");
    enter_namespace(args->joined, NS_PID);
    child = fork_child(args, CLONE_PARENT);
    _exit(write(told[1], &child, sizeof child) < 0);
  }
  close(told[1]);
  TRY(read(told[0], &child, sizeof child));
  close(told[0]);
  waitpid(intermediate, NULL, 0);
  return child;
}

static void make_pipe(int *reading, int *writing) {
  int ends[2];
  MUST(pipe2(ends, O_CLOEXEC), "make a pipe");
  *reading = ends[0];
  *writing = ends[1];
}

static bool set_failure(struct workload *workload, const char *report) {
  workload->failure = (struct frame){.type = FRAME_FAILED, .payload = strdup(report)};
  return false;
}

bool prepare_workload(struct workload *workload, const struct spec *container, const struct spec *command,
                      const struct namespaces *joined) {
  int control[2];
  MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, control), "make a socket");
  *workload = (struct workload){.control = control[0], .input = -1, .output = -1, .errors = -1, .own = no_namespaces()};
  struct child_args args = {container, command, joined, control[1], {-1, -1, -1}};
  if (!find(command, "tty")) {
    if (find(command, "stdin")) make_pipe(&args.streams[STDIN_FILENO], &workload->input);
    make_pipe(&workload->output, &args.streams[STDOUT_FILENO]);
    make_pipe(&workload->errors, &args.streams[STDERR_FILENO]);
  }

  if (joined->fd[NS_PID] >= 0) workload->child = fork_child_among_pids(&args);
  else workload->child = fork_child(&args, is_main(&args) && find(container, "own-pids") ? CLONE_NEWPID : 0);
  close(args.control);
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) close_fd(&args.streams[fd]);

  struct frame answer;
  if (!receive_frame(workload->control, &answer))
    return set_failure(workload, "0 the process was killed before it could start; its memory limit may be too low");
  if (answer.type == FRAME_FAILED) {
    workload->failure = answer;
    return false;
  }
  workload->own = parse_namespaces(&answer);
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
  if (under_proot) send_specs_to_supervisor(workload->control, workload->container, workload->command);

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
  if (!answered) return set_failure(workload, "0 proot ended before the program started; see the container's log");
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
