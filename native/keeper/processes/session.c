#include "processes/session.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/reap.h"
#include "base/sockets.h"
#include "processes/workload.h"
#include "stdio/streams.h"

static void begin_session(int peer) {
  prctl(PR_SET_NAME, "skiff-session");
  report_failures_to(peer);
  set_socket_timeout(peer, 0);
}

/*
 * Ends the session once the peer has hung up, and drops what it sends until then. To close first would fail the peer's
 * next read or write, and it would lose what it has yet to take: the last output, and the outcome.
 */
static _Noreturn void end_session(int peer) {
  close_all_but(&peer, 1);
  char dropped[STREAMS_CHUNK_BYTES];
  while (read(peer, dropped, sizeof dropped) > 0) {}
  _exit(0);
}

static void kill_command(const struct workload *command) {
  kill(-command->child, SIGKILL);
  kill_all_strays(&(struct strays){.namespace_kind = "cgroup", .namespace = command->own.fd[NS_CGROUP]});
}

/*
 * Children are reaped in a signal handler, since a peer that stops reading blocks the session, and a container cannot
 * end while a process in its PID namespace is left unreaped.
 */
static struct {
  pid_t pid;
  int codes[2]; /* a pipe that gets its exit code */
} awaited;

static void reap_all(int number) {
  (void)number;
  int code, interrupted = errno;
  for (pid_t child; (child = reap_child(-1, &code));)
    if (child == awaited.pid) TRY(write(awaited.codes[1], &code, sizeof code));
  errno = interrupted;
}

/* Returns a descriptor that is readable once the command has exited. */
static int await_exit(const struct workload *command) {
  MUST(pipe2(awaited.codes, O_CLOEXEC), "make a pipe");
  awaited.pid = command->pid;
  sigaction(SIGCHLD, &(struct sigaction){.sa_handler = reap_all, .sa_flags = SA_RESTART}, NULL);
  sigset_t none;
  sigemptyset(&none);
  sigprocmask(SIG_SETMASK, &none, NULL);
  return command->control >= 0 ? command->control : awaited.codes[0];
}

static int read_exit_code(struct workload *command) {
  if (command->control >= 0) return supervised_exit_code(command);
  int code;
  return read(awaited.codes[0], &code, sizeof code) == sizeof code ? code : KILLED_EXIT_CODE;
}

/* A daemon that a hook left behind would die of SIGPIPE if nobody read the output that it inherited. */
static _Noreturn void discard_output(struct streams *streams, int lifeline) {
  struct pollfd events[] = {{streams->output, POLLIN, 0}, {streams->errors, POLLIN, 0}, {lifeline, POLLIN, 0}};
  char dropped[STREAMS_CHUNK_BYTES];
  while ((events[0].fd >= 0 || events[1].fd >= 0) && !events[2].revents) {
    if (poll(events, COUNT(events), -1) < 0) continue;
    for (int i = 0; i < 2; i++)
      if (events[i].revents && read(events[i].fd, dropped, sizeof dropped) == 0) close_fd(&events[i].fd);
  }
  end_session(streams->peer);
}

void serve_exec(int peer, const struct spec *container, const struct spec *command, const struct namespaces *namespaces,
                int lifeline) {
  begin_session(peer);
  close_all_but((int[]){peer, lifeline, namespaces->fd[NS_PID], namespaces->fd[NS_MOUNT]}, 4);
  close(watch_children());
  struct workload process;
  if (!prepare_workload(&process, container, command, namespaces) || !release_workload(&process)) {
    send_text(peer, FRAME_FAILED, process.failure.payload);
    end_session(peer);
  }

  struct streams streams = {peer, process.input, process.output, process.errors, .is_terminal = find(command, "tty")};
  enum { EXIT, CONTAINER_ENDED };
  int event = copy_streams_until(&streams, (int[]){await_exit(&process), lifeline}, false);
  int code = event == EXIT ? read_exit_code(&process) : KILLED_EXIT_CODE;
  /* As in containerd, a command is not over while its children hold its output. A terminal is hung up instead. */
  bool is_hook = find(command, "hook");
  if (event == EXIT && !streams.is_terminal && !is_hook) event = copy_streams_until(&streams, (int[]){-1, lifeline}, true);
  if (event == STREAMS_PEER_LEFT || event == CONTAINER_ENDED) kill_command(&process);

  copy_remaining_output(&streams);
  send_number(peer, FRAME_EXITED, code);
  if (is_hook) discard_output(&streams, lifeline);
  end_session(peer);
}

void serve_attach(int peer, int input, const int outputs[2], bool is_terminal, bool outlasts_input) {
  begin_session(peer);
  close_all_but((int[]){peer, input, outputs[0], outputs[1]}, 4);
  set_nonblocking(outputs[0]);
  set_nonblocking(outputs[1]);
  struct streams streams = {peer, input, outputs[0], outputs[1], .is_terminal = is_terminal,
                        .ends_with_input = !outlasts_input};
  copy_streams_until(&streams, (int[]){-1, -1}, true);
  send_number(peer, FRAME_EXITED, 0);
  end_session(peer);
}

static int connect_to_loopback(int port) {
  struct sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  struct sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(port), .sin6_addr = in6addr_loopback};
  int server = MUST(socket(AF_INET, SOCK_STREAM, 0), "make a socket");
  if (connect(server, (struct sockaddr *)&v4, sizeof v4) == 0) return server;
  int cause = errno;
  if ((server = socket(AF_INET6, SOCK_STREAM, 0)) >= 0 && connect(server, (struct sockaddr *)&v6, sizeof v6) == 0)
    return server;
  errno = cause;
  fail("connect to port %d in the pod", port);
}

void serve_dial(int peer, int port) {
  begin_session(peer);
  close_all_but(&peer, 1);
  int server = connect_to_loopback(port);
  /* A process for each direction: then neither needs a buffer, and each half can end alone. */
  bool is_outward = MUST(fork(), "start a process") == 0;
  if (is_outward) send_text(peer, FRAME_DONE, "");
  int from = is_outward ? server : peer, to = is_outward ? peer : server;
  char chunk[STREAMS_CHUNK_BYTES];
  for (;;) {
    struct pollfd events[] = {{from, POLLIN, 0}, {to, 0, 0}};
    poll(events, COUNT(events), -1);
    ssize_t length = events[0].revents ? read(from, chunk, sizeof chunk) : 0;
    if (length <= 0 || !write_all(to, chunk, length)) break;
  }
  shutdown(to, SHUT_WR);
  if (is_outward) _exit(0);
  end_session(peer);
}
