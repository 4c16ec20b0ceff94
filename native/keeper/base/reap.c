#include "base/reap.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"

#define KILLING_PATIENCE_MS 5000
#define KILLING_PAUSE_US 1000

int watch_children(void) {
  sigset_t exits;
  sigemptyset(&exits);
  sigaddset(&exits, SIGCHLD);
  sigprocmask(SIG_BLOCK, &exits, NULL);
  signal(SIGCHLD, SIG_DFL);
  prctl(PR_SET_CHILD_SUBREAPER, 1);
  return MUST(signalfd(-1, &exits, SFD_CLOEXEC | SFD_NONBLOCK), "watch for exits");
}

pid_t reap_child(int watch, int *exit_code) {
  struct signalfd_siginfo notice;
  TRY(read(watch, &notice, sizeof notice));
  int status;
  pid_t child = waitpid(-1, &status, WNOHANG);
  if (child <= 0) return 0;
  *exit_code = WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
  return child;
}

static bool is_live_child(int proc, pid_t pid) {
  char path[32], text[512], state;
  pid_t parent;
  snprintf(path, sizeof path, "%d/stat", pid);
  read_setting(proc, path, text, sizeof text);
  const char *after_name = strrchr(text, ')');
  if (!after_name || sscanf(after_name, ") %c %d", &state, &parent) != 2 || parent != getpid()) return false;
  /* A process whose first thread has ended looks dead, so it is killed all the same. */
  if (state == 'Z') kill(pid, SIGKILL);
  return state != 'Z';
}

static bool is_member(int proc, pid_t pid, const char *kind, ino_t namespace) {
  char path[48];
  struct stat status;
  snprintf(path, sizeof path, "%d/ns/%s", pid, kind);
  return fstatat(proc, path, &status, 0) == 0 && status.st_ino == namespace;
}

static bool is_spared(const struct strays *strays, pid_t pid) {
  for (size_t i = 0; i < strays->spared_count; i++)
    if (strays->spared[i] == pid) return true;
  return pid == getpid();
}

int kill_strays(const struct strays *strays) {
  struct stat namespace;
  bool by_namespace = strays->namespace >= 0 && fstat(strays->namespace, &namespace) == 0;
  DIR *proc = opendir("/proc");
  if (!proc) return 0;
  int found = 0;
  for (struct dirent *entry; (entry = readdir(proc));) {
    pid_t pid = atoi(entry->d_name);
    if (pid <= 0 || is_spared(strays, pid)) continue;
    if (is_live_child(dirfd(proc), pid) ||
        (by_namespace && is_member(dirfd(proc), pid, strays->namespace_kind, namespace.st_ino)))
      found += kill(pid, SIGKILL) == 0;
  }
  closedir(proc);
  return found;
}

void kill_all_strays(const struct strays *strays) {
  long long deadline = monotonic_ms() + KILLING_PATIENCE_MS;
  while (kill_strays(strays) > 0 && monotonic_ms() < deadline) usleep(KILLING_PAUSE_US);
}
