/* Calls newer than some C libraries' headers. Their numbers are alike on all processors; every use has a fallback. */
#pragma once

#include <sched.h>
#include <stdint.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_open_tree
#define SYS_open_tree 428
#define SYS_move_mount 429
#endif
#ifndef SYS_clone3
#define SYS_clone3 435
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
#ifndef SYS_mount_setattr
#define SYS_mount_setattr 442
#endif
#ifndef SYS_landlock_create_ruleset
#define SYS_landlock_create_ruleset 444
#define SYS_landlock_add_rule 445
#define SYS_landlock_restrict_self 446
#endif
#ifndef CLONE_NEWCGROUP
#define CLONE_NEWCGROUP 0x02000000
#endif

enum {
  TREE_CLONE = 0x1,        /* OPEN_TREE_CLONE */
  TREE_RECURSIVE = 0x8000, /* AT_RECURSIVE */
  MOVE_BY_FDS = 0x44,      /* MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_EMPTY_PATH */
  ATTRIBUTE_READ_ONLY = 0x1,
};

struct mount_attributes {
  uint64_t set, clear, propagation, user_namespace;
};

#define CLONE_TO_CGROUP 0x200000000ULL /* CLONE_INTO_CGROUP */

struct clone_arguments {
  uint64_t flags, pidfd, child_tid, parent_tid, exit_signal, stack, stack_size, tls, set_tid, set_tid_size, cgroup;
};
