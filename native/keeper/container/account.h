/*
 * Who a workload is, by the container's own /etc/passwd and /etc/group.
 *
 *   user USER GROUP      each a number or a name; an empty group is the user's own
 *   group GID            one more group
 *   strict-groups        no groups from /etc/group
 */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <sys/types.h>

#include "base/spec.h"

#define MAX_GROUPS 1024

struct account {
  uid_t uid;
  gid_t gid;
  size_t group_count;
  gid_t groups[MAX_GROUPS];
  char home[PATH_MAX];
};

/* Call it inside the container's root. */
void look_up_account(const struct spec *spec, struct account *account);
