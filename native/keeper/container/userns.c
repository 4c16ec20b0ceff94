#include "container/userns.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"

void appear_as(uid_t uid, gid_t gid) {
  char users[40], groups[40];
  snprintf(users, sizeof users, "%u %u 1", uid, geteuid());
  snprintf(groups, sizeof groups, "%u %u 1", gid, getegid());
  must_make(unshare(CLONE_NEWUSER), "a user namespace");
  MUST(write_setting(AT_FDCWD, "/proc/self/setgroups", "deny"), "give up changing groups");
  MUST(write_setting(AT_FDCWD, "/proc/self/uid_map", users), "map user %u", uid);
  MUST(write_setting(AT_FDCWD, "/proc/self/gid_map", groups), "map group %u", gid);
}

/* Only the system's set-user-ID programs may map subordinate IDs, and only from outside the namespace. */
static pid_t map_when_told(int signal[2], const char *program, unsigned own_id, const char *range) {
  char target[16], own[16], first[16], count[16];
  snprintf(target, sizeof target, "%d", getpid());
  snprintf(own, sizeof own, "%u", own_id);
  if (sscanf(range, "%15[0-9]:%15[0-9]", first, count) != 2) REFUSE("%s is not a range of IDs", range);

  pid_t mapper = MUST(fork(), "start %s", program);
  if (mapper > 0) return mapper;
  char byte;
  close(signal[1]);
  if (read(signal[0], &byte, 1) == 1) execlp(program, program, target, "0", own, "1", "1", first, count, NULL);
  _exit(1);
}

static void await_mapper(pid_t mapper, const char *program) {
  int status;
  if (waitpid(mapper, &status, 0) < 0 || status != 0) REFUSE("%s could not map this user's subordinate IDs", program);
}

void enter_user_namespace(const char *uids, const char *gids) {
  if (!*uids || !*gids) {
    appear_as(0, 0);
    return;
  }
  int signal[2];
  MUST(pipe2(signal, O_CLOEXEC), "make a pipe");
  pid_t user_mapper = map_when_told(signal, "newuidmap", geteuid(), uids);
  pid_t group_mapper = map_when_told(signal, "newgidmap", getegid(), gids);
  must_make(unshare(CLONE_NEWUSER), "a user namespace");
  MUST(write(signal[1], "ug", 2), "wake the ID mappers");
  close(signal[0]);
  close(signal[1]);
  await_mapper(user_mapper, "newuidmap");
  await_mapper(group_mapper, "newgidmap");
}
