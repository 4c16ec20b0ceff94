/*
 * A container's cgroup, which is one folder in version 2 and one per hierarchy in version 1.
 *
 *   cgroup FOLDER                    made here, entered by the workload, removed after it
 *   cgroup-v2
 *   cgroup-set FILE VALUE [optional]
 *   memory-cgroup FOLDER             where OOM kills are counted
 *   filter-devices FOLDER            only the devices below can be opened
 *   allow-device TYPE MAJOR MINOR ACCESS     (-1 for any number)
 */
#pragma once

#include <poll.h>
#include <stdbool.h>
#include <sys/types.h>

#include "base/spec.h"

void make_cgroup(const struct spec *spec);

/* Like fork(), with CLONE_* `flags`, and the child is in the cgroup by the time that this returns to it. */
pid_t fork_into_cgroup(const struct spec *spec, unsigned long flags);

/* Returns how many processes there were to kill. */
int kill_cgroup(const struct spec *spec);
void remove_cgroup(const struct spec *spec);

struct oom_report {
  long long kills;
  bool own_limit; /* rather than that of a cgroup around it, or the machine's memory */
};

/* What to poll to hear of memory running out; its descriptor is -1 where that cannot be heard. */
struct pollfd watch_oom(const struct spec *spec);
/* Returns how many events cgroup v1 has signalled since the last call. */
long long acknowledge_oom(const struct pollfd *watch);
/* Linux counts kills only since 4.13. Before that, each of the `events` is taken for one, as containerd does. */
struct oom_report count_oom_kills(const struct spec *spec, long long events);

/* In bytes; 0 where the kernel does not count it. */
long long read_peak_memory(const struct spec *spec);
