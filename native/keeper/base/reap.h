/* Hearing of children's exits, and ending what they leave behind. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

/* Makes orphaned descendants this process's children, and returns a descriptor that is readable when a child exits. */
int watch_children(void);

/* Reaps one exited child (`watch` may be -1), or returns 0. A death by signal has the code 128 plus its number. */
pid_t reap_child(int watch, int *exit_code);

/* Who is to be killed, beyond the caller's descendants. Not every container has a cgroup to tell. */
struct strays {
  const char *namespace_kind; /* "mnt" or "cgroup" */
  int namespace;              /* its members; -1 for none */
  const pid_t *spared;        /* children to leave alone */
  size_t spared_count;
};

/* Kills those, and the caller's children, and returns how many it found alive. Repeat until there are none. */
int kill_strays(const struct strays *strays);

/* Repeats kill_strays() until none is left, or it is clear that some cannot be killed. */
void kill_all_strays(const struct strays *strays);
