#pragma once

#include <sys/types.h>

/*
 * Makes the caller root of a new user namespace. `uids` and `gids` are the caller's subordinate ranges, each as
 * "<first>:<count>", which become the IDs from 1 upward; if they are empty, root is the only ID.
 */
void enter_user_namespace(const char *uids, const char *gids);

/* Enters a new user namespace in which the caller, and no one else, has these IDs. */
void appear_as(uid_t uid, gid_t gid);
