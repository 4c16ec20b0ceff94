/*
 * One process of a container: its main one, or one that exec adds. It is started in two steps, so that everything
 * that can go wrong short of exec has gone wrong before it counts as started.
 *
 *   arg TEXT, env NAME=VALUE, cwd FOLDER, oom-score NUMBER
 *   apparmor FILE TEXT    TEXT is written to FILE in /proc, so that exec enters an AppArmor profile
 *   stdin, tty            it has an input; its streams are a terminal
 *   own-pids              the main process is PID 1 of a new namespace
 *   init                  with own-pids: a small init is PID 1 instead
 *   console PATH          its terminal is mounted there too
 *   own-cgroup-view       it sees its cgroup as the root
 *   launcher TEXT         the command line of proot, which then confines it in place of namespaces
 *   launcher-env NAME=VALUE
 *   make-cwd              under proot, where no root is built beforehand
 *   make-folder PATH      likewise
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/spec.h"
#include "container/namespaces.h"

#define KILLED_EXIT_CODE 137

struct workload {
  const struct spec *container, *command;
  pid_t child; /* the caller's child: the workload, or proot */
  pid_t pid;   /* the workload, once released */
  int control; /* to the child until it is released; under proot, to the supervisor for life */
  int input, output, errors; /* the caller's ends, or -1; a terminal is both input and output */
  struct namespaces own;
  struct frame failure; /* why a step returned false */
};

/*
 * `container` is the container's spec, and `command` has this process's arg, stdin and tty. For the main process they
 * are one, and it makes the container's root; any other enters that in `joined`.
 */
bool prepare_workload(struct workload *workload, const struct spec *container, const struct spec *command,
                      const struct namespaces *joined);

/* Returns once the program has been executed. */
bool release_workload(struct workload *workload);

/* Under proot, `control` is readable when the workload has exited: this gives its exit code. */
int supervised_exit_code(struct workload *workload);
