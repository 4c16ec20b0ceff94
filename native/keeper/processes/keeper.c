#include "processes/keeper.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/reap.h"
#include "base/sockets.h"
#include "container/cgroup.h"
#include "container/opens.h"
#include "processes/journal.h"
#include "processes/session.h"
#include "processes/workload.h"
#include "stdio/output.h"

#define MAX_SESSIONS 128
/* The kernel tells of memory running out before it counts the kill. */
#define OOM_SETTLING_MS 100
#define KILLING_TRIES 5000
#define KILLING_PAUSE_US 1000

struct keeper {
  const struct spec *spec;
  struct workload workload;
  bool is_prepared, is_started;
  int listener, exits, opens;
  int creator; /* until it has asked for the start, or left */
  int lifeline[2]; /* closing the second tells sessions that the container has ended */
  struct pollfd oom;
  long long oom_events, oom_kills, count_oom_at;
  size_t session_count;
  pid_t sessions[MAX_SESSIONS];
};

static void record_oom_kills(struct keeper *keeper) {
  struct oom_report report = count_oom_kills(keeper->spec, keeper->oom_events);
  if (report.kills > keeper->oom_kills) record("oom", "%lld %d", report.kills, report.own_limit);
  keeper->oom_kills = report.kills;
  keeper->count_oom_at = 0;
}

/* A container ends with its main process. If that was PID 1, the kernel has already killed the rest. */
static void kill_remaining_processes(struct keeper *keeper) {
  if (keeper->is_started && find(keeper->spec, "own-pids")) return;
  struct strays strays = {"mnt", keeper->workload.own.fd[NS_MOUNT], keeper->sessions, keeper->session_count};
  for (int i = 0; i < KILLING_TRIES && kill_cgroup(keeper->spec) > 0; i++) usleep(KILLING_PAUSE_US);
  kill_all_strays(&strays);
}

/* Of the processes that have been reaped, with those that they reaped in turn. */
static long long count_cpu_microseconds(void) {
  struct rusage usage = {0};
  getrusage(RUSAGE_CHILDREN, &usage);
  return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000LL + usage.ru_utime.tv_usec + usage.ru_stime.tv_usec;
}

/* The last entry is written only when nothing runs and the log is whole. Tidying up waits until after it. */
static _Noreturn void finish(struct keeper *keeper, int exit_code, const char *failure) {
  close_fd(&keeper->lifeline[1]);
  kill_remaining_processes(keeper);
  drain_output(&keeper->workload.output, &keeper->workload.errors);
  finish_opens();
  keeper->oom_events += acknowledge_oom(&keeper->oom);
  record_oom_kills(keeper);
  if (failure) record("failed", "%s", failure);
  else record("exited", "%d %lld %lld", exit_code, count_cpu_microseconds(), read_peak_memory(keeper->spec));
  close(keeper->listener);
  sync_journal();
  remove_cgroup(keeper->spec);
  _exit(0);
}

static void start(struct keeper *keeper) {
  if (keeper->is_started) return;
  record("starting", "%s", "");
  if (!keeper->is_prepared || !release_workload(&keeper->workload)) finish(keeper, 0, keeper->workload.failure.payload);
  keeper->is_started = true;
  record("started", "%d", keeper->workload.pid);
}

static void send_signal(struct keeper *keeper, int number) {
  if (!keeper->is_started) finish(keeper, KILLED_EXIT_CODE, NULL);
  kill(keeper->workload.pid, number);
  /* proot may be the one that is stuck. */
  if (number == SIGKILL && keeper->workload.child != keeper->workload.pid) finish(keeper, KILLED_EXIT_CODE, NULL);
}

static void refuse(int peer, const char *action) {
  char report[256];
  snprintf(report, sizeof report, "%d cannot %s: %s", errno, action, strerror(errno));
  send_text(peer, FRAME_FAILED, report);
}

/* Returns 0 in the new process, as fork() does. */
static pid_t fork_session(struct keeper *keeper, int peer) {
  errno = EUSERS;
  pid_t session = keeper->session_count < MAX_SESSIONS ? fork() : -1;
  if (session < 0) refuse(peer, "open one more session");
  if (session > 0) keeper->sessions[keeper->session_count++] = session;
  return session;
}

static void attach(struct keeper *keeper, int peer, const struct spec *request) {
  int copies[STREAM_COUNT];
  if (!tap_output(copies)) {
    refuse(peer, "attach");
    return;
  }
  bool is_terminal = find(keeper->spec, "tty"), has_input = find(request, "stdin") && find(keeper->spec, "stdin");
  bool takes_input_over = has_input && !is_terminal && find(keeper->spec, "stdin-once");
  /* As in containerd, a client whose input ends is detached, unless that ends the container's input too. */
  if (fork_session(keeper, peer) == 0)
    serve_attach(peer, has_input || is_terminal ? keeper->workload.input : -1, copies, is_terminal,
                 takes_input_over || !has_input);
  close(copies[STREAM_OUT]);
  close(copies[STREAM_ERR]);
  if (takes_input_over) close_fd(&keeper->workload.input);
}

static void open_session(struct keeper *keeper, int peer, const struct frame *frame) {
  struct spec request;
  if (!parse_spec(frame->payload, frame->length, &request)) send_text(peer, FRAME_FAILED, "0 the request is malformed");
  else if (frame->type == FRAME_ATTACH) attach(keeper, peer, &request);
  else if (fork_session(keeper, peer) == 0)
    serve_exec(peer, keeper->spec, &request, &keeper->workload.own, keeper->lifeline[0]);
}

static void answer_request(struct keeper *keeper) {
  struct frame frame;
  int peer = accept_peer(keeper->listener);
  if (peer < 0) return;
  switch (receive_frame(peer, &frame) ? frame.type : FRAME_NONE) {
  case FRAME_NONE: break;
  case FRAME_WATCH:
    add_watcher(peer);
    peer = -1;
    break;
  case FRAME_START:
    send_text(peer, FRAME_DONE, "");
    start(keeper);
    break;
  case FRAME_SIGNAL:
    send_text(peer, FRAME_DONE, "");
    send_signal(keeper, atoi(frame.payload));
    break;
  case FRAME_NAMESPACES: send_namespaces(peer, &keeper->workload.own); break;
  case FRAME_EXEC:
  case FRAME_ATTACH: open_session(keeper, peer, &frame); break;
  case FRAME_REOPEN_LOG:
    if (reopen_log()) send_text(peer, FRAME_DONE, "");
    else refuse(peer, "reopen the log");
    break;
  default: send_text(peer, FRAME_FAILED, "0 this container's keeper is older than the agent and lacks that request");
  }
  free_frame(&frame);
  close_fd(&peer);
}

/* The connection that asked for the container may also ask for its start, to which the journal is the answer. */
static void read_creator_request(struct keeper *keeper) {
  struct frame frame;
  bool is_start = receive_frame(keeper->creator, &frame) && frame.type == FRAME_START;
  free_frame(&frame);
  close_fd(&keeper->creator);
  if (is_start) start(keeper);
}

static void reap(struct keeper *keeper) {
  int code;
  for (pid_t child; (child = reap_child(keeper->exits, &code));) {
    if (child == keeper->workload.child && keeper->is_prepared) {
      bool is_supervised = keeper->is_started && keeper->workload.control >= 0;
      finish(keeper, is_supervised ? supervised_exit_code(&keeper->workload) : code, NULL);
    }
    for (size_t i = 0; i < keeper->session_count; i++)
      if (keeper->sessions[i] == child) keeper->sessions[i] = keeper->sessions[--keeper->session_count];
  }
}

static _Noreturn void serve(struct keeper *keeper) {
  struct workload *workload = &keeper->workload;
  for (;;) {
    enum { OUTPUT, ERRORS, OPENS, OOM, SUPERVISOR, EXITS, CREATOR, REQUESTS };
    struct pollfd events[] = {
        [OUTPUT] = {workload->output, POLLIN, 0},
        [ERRORS] = {workload->errors, POLLIN, 0},
        [OPENS] = {keeper->opens, POLLIN, 0},
        [OOM] = keeper->oom,
        [SUPERVISOR] = {keeper->is_started ? workload->control : -1, POLLIN, 0},
        [EXITS] = {keeper->exits, POLLIN, 0},
        [CREATOR] = {keeper->creator, POLLIN, 0},
        [REQUESTS] = {keeper->listener, POLLIN, 0},
    };
    poll(events, COUNT(events), keeper->count_oom_at ? OOM_SETTLING_MS : -1);
    if (events[OUTPUT].revents) pump_output(&workload->output, STREAM_OUT);
    if (events[ERRORS].revents) pump_output(&workload->errors, STREAM_ERR);
    if (events[OPENS].revents) record_opens();
    if (events[OOM].revents) keeper->oom_events += acknowledge_oom(&keeper->oom);
    if (events[OOM].revents && !keeper->count_oom_at) keeper->count_oom_at = monotonic_ms() + OOM_SETTLING_MS;
    if (keeper->count_oom_at && monotonic_ms() >= keeper->count_oom_at) record_oom_kills(keeper);
    if (events[SUPERVISOR].revents) finish(keeper, supervised_exit_code(workload), NULL);
    if (events[EXITS].revents) reap(keeper);
    if (events[CREATOR].revents) read_creator_request(keeper);
    if (events[REQUESTS].revents) answer_request(keeper);
  }
}

static struct namespaces join_sandbox(const struct spec *spec) {
  struct namespaces pod = ask_for_namespaces(find_value(spec, "sandbox"));
  if (!find(spec, "pod-pids")) close_fd(&pod.fd[NS_PID]);
  if (find(spec, "target-pids")) {
    struct namespaces target = ask_for_namespaces(find_value(spec, "target-pids"));
    pod.fd[NS_PID] = target.fd[NS_PID];
    close_fd(&target.fd[NS_CGROUP]);
    close_fd(&target.fd[NS_MOUNT]);
  }
  for (enum namespace_kind kind = NS_USER; kind <= NS_NET; kind++) enter_namespace(&pod, kind);
  return pod;
}

void keep_container(int creator, const struct spec *spec) {
  struct keeper keeper = {.spec = spec, .listener = listen_on("socket"), .exits = watch_children()};
  keeper.creator = MUST(fcntl(creator, F_DUPFD_CLOEXEC, 0), "keep the agent's connection");
  open_journal(creator);
  open_log(spec);
  make_cgroup(spec);
  MUST(pipe2(keeper.lifeline, O_CLOEXEC), "make a pipe");

  struct namespaces pod = join_sandbox(spec);
  keeper.is_prepared = prepare_workload(&keeper.workload, spec, spec, &pod);
  for (enum namespace_kind kind = 0; kind < NS_KINDS; kind++) close_fd(&pod.fd[kind]);
  /* The agent decides whether a failure so far may be retried, or is the container's own and shows when it starts. */
  if (!record_creation(keeper.workload.child, keeper.is_prepared ? "" : keeper.workload.failure.payload))
    finish(&keeper, KILLED_EXIT_CODE, NULL);
  keeper.oom = watch_oom(spec);
  keeper.opens = keeper.is_prepared ? watch_opens(spec, keeper.workload.child) : -1;
  serve(&keeper);
}
