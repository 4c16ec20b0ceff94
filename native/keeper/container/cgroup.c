#include "container/cgroup.h"

#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/stat.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/syscalls.h"
#include "container/devices.h"

#define REMOVAL_TRIES 50
#define REMOVAL_PAUSE_US 10000

static bool is_v2(const struct spec *spec) { return find(spec, "cgroup-v2"); }

static int open_folder(const char *path) { return open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC); }

void make_cgroup(const struct spec *spec) {
  FOR_EACH(cgroup, spec, "cgroup") MUST(mkdir(field(cgroup, 1), 0755), "make the cgroup %s", field(cgroup, 1));
  FOR_EACH(setting, spec, "cgroup-set") {
    if (write_setting(AT_FDCWD, field(setting, 1), field(setting, 2)) < 0 && !*field(setting, 3))
      fail("set %s to %s", field(setting, 1), field(setting, 2));
  }
  const char *filtered = find_value(spec, "filter-devices");
  if (!*filtered) return;
  int folder = MUST(open_folder(filtered), "open the cgroup %s", filtered);
  (is_v2(spec) ? filter_devices_v2 : filter_devices_v1)(spec, folder);
  close(folder);
}

/*
 * Moving a whole process takes a machine-wide lock that waits for an RCU grace period: some 10 ms. Being born in the
 * cgroup does not, nor does a lone thread that moves itself through version 1's `tasks`.
 */
pid_t fork_into_cgroup(const struct spec *spec, unsigned long flags) {
  if (is_v2(spec)) {
    int folder = MUST(open_folder(find_value(spec, "cgroup")), "open the cgroup %s", find_value(spec, "cgroup"));
    struct clone_arguments arguments = {
        .flags = flags | CLONE_TO_CGROUP, .exit_signal = flags & CLONE_PARENT ? 0 : SIGCHLD, .cgroup = folder};
    pid_t child = syscall(SYS_clone3, &arguments, sizeof arguments);
    close(folder);
    if (child >= 0) return child;
  }
  pid_t child = syscall(SYS_clone, flags | SIGCHLD, 0, 0, 0, 0);
  if (child != 0) return child;
  FOR_EACH(cgroup, spec, "cgroup") {
    int folder = open_folder(field(cgroup, 1));
    MUST(write_setting(folder, is_v2(spec) ? "cgroup.procs" : "tasks", "0"), "enter the cgroup %s", field(cgroup, 1));
    close(folder);
  }
  return 0;
}

int kill_cgroup(const struct spec *spec) {
  if (!find(spec, "cgroup")) return 0;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/cgroup.procs", find_value(spec, "cgroup"));
  FILE *members = fopen(path, "re");
  if (!members) return 0;
  int killed = 0;
  for (pid_t pid; fscanf(members, "%d", &pid) == 1;) killed += pid > 0 && kill(pid, SIGKILL) == 0;
  fclose(members);
  return killed;
}

void remove_cgroup(const struct spec *spec) {
  int tries = 0;
  FOR_EACH(cgroup, spec, "cgroup") {
    while (rmdir(field(cgroup, 1)) < 0 && errno == EBUSY && ++tries < REMOVAL_TRIES) usleep(REMOVAL_PAUSE_US);
  }
}

struct pollfd watch_oom(const struct spec *spec) {
  int folder = open_folder(find_value(spec, "memory-cgroup"));
  if (folder < 0) return (struct pollfd){.fd = -1};
  struct pollfd watch;
  if (is_v2(spec)) {
    watch = (struct pollfd){.fd = openat(folder, "memory.events", O_RDONLY | O_CLOEXEC), .events = POLLPRI};
  } else {
    watch = (struct pollfd){.fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK), .events = POLLIN};
    int control = openat(folder, "memory.oom_control", O_RDONLY | O_CLOEXEC);
    char request[32];
    snprintf(request, sizeof request, "%d %d", watch.fd, control);
    if (write_setting(folder, "cgroup.event_control", request) < 0) close_fd(&watch.fd);
    close_fd(&control);
  }
  close(folder);
  acknowledge_oom(&watch);
  return watch;
}

long long acknowledge_oom(const struct pollfd *watch) {
  union { char text[256]; uint64_t events; } read_back;
  lseek(watch->fd, 0, SEEK_SET);
  bool is_eventfd = watch->events == POLLIN;
  return read(watch->fd, &read_back, sizeof read_back) > 0 && is_eventfd ? read_back.events : 0;
}

/* The number after `label` in a file; "" reads a file that holds only a number. -1 if it has no such label. */
static long long counter(int folder, const char *file, const char *label) {
  char text[256];
  read_setting(folder, file, text, sizeof text);
  const char *found = strstr(text, label);
  return found ? strtoll(found + strlen(label), NULL, 10) : -1;
}

struct oom_report count_oom_kills(const struct spec *spec, long long events) {
  struct oom_report report = {0};
  int folder = open_folder(find_value(spec, "memory-cgroup"));
  if (folder < 0) return report;
  report.kills = counter(folder, is_v2(spec) ? "memory.events" : "memory.oom_control", "\noom_kill ");
  if (report.kills < 0) report.kills = events;
  if (report.kills > 0 && is_v2(spec)) {
    report.own_limit = counter(folder, "memory.events", "\noom ") > 0;
  } else if (report.kills > 0) {
    /* Version 1 does not say whose limit it was; usage that came within a fiftieth of this one does. */
    long long limit = counter(folder, "memory.limit_in_bytes", "");
    report.own_limit = counter(folder, "memory.max_usage_in_bytes", "") >= limit - limit / 50;
  }
  close(folder);
  return report;
}

long long read_peak_memory(const struct spec *spec) {
  int folder = open_folder(find_value(spec, "memory-cgroup"));
  if (folder < 0) return 0;
  long long bytes = counter(folder, is_v2(spec) ? "memory.peak" : "memory.max_usage_in_bytes", "");
  close(folder);
  return bytes;
}
