#include "processes/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/reap.h"
#include "base/wire.h"
#include "container/launch.h"

#define CONTROL_FD 3

void execute_launcher(const struct spec *container, int control) {
  char **arguments = list_values(container, "launcher");
  MUST(dup2(control, CONTROL_FD), "pass on the control socket");
  fcntl(CONTROL_FD, F_SETFD, 0);
  execve(arguments[0], arguments, list_values(container, "launcher-env"));
  fail("execute %s", arguments[0]);
}

bool send_specs_to_supervisor(int control, const struct spec *container, const struct spec *command) {
  return send_frame(control, FRAME_CONTAINER, container->start, container->end - container->start) &&
         send_frame(control, FRAME_EXEC, command->start, command->end - command->start);
}

static struct spec receive_spec(void) {
  struct frame frame;
  struct spec spec;
  if (!receive_frame(CONTROL_FD, &frame) || !parse_spec(frame.payload, frame.length, &spec)) REFUSE("no spec came");
  return spec;
}

static pid_t start(const struct spec *container, const struct spec *command) {
  int report[2];
  MUST(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, report), "make a socket");
  pid_t workload = MUST(fork(), "start the workload");
  if (workload == 0) {
    struct account account;
    report_failures_to(report[1]);
    switch_to_user(container, &account);
    execute(container, command, &account);
  }
  close(report[1]);
  struct frame failure;
  if (receive_frame(report[0], &failure)) fail_with(failure.payload);
  close(report[0]);
  return workload;
}

int supervise_command(char **arguments) {
  (void)arguments;
  report_failures_to(CONTROL_FD);
  fcntl(CONTROL_FD, F_SETFD, FD_CLOEXEC);
  /* A terminal's signals, and those sent to the process group, are meant for the workload. */
  sigset_t all;
  sigfillset(&all);
  sigprocmask(SIG_BLOCK, &all, NULL);

  struct spec container = receive_spec(), command = receive_spec();
  int exits = watch_children();
  pid_t workload = start(&container, &command);
  send_number(CONTROL_FD, FRAME_DONE, workload);

  for (struct pollfd events[] = {{exits, POLLIN, 0}, {CONTROL_FD, POLLIN, 0}}; !events[1].revents;) {
    poll(events, COUNT(events), -1);
    int code;
    for (pid_t child; (child = reap_child(exits, &code));)
      if (child == workload) return !send_number(CONTROL_FD, FRAME_EXITED, code);
  }
  /* The keeper is gone, and a workload must not outlive it. */
  kill_all_strays(&(struct strays){.namespace = -1});
  return 1;
}
