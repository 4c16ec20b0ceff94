#include "container/namespaces.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/sockets.h"

static const char letters[NS_KINDS + 1] = "uihnpcmsot";
static const char *const files[] = {"ns/user", "ns/ipc", "ns/uts", "ns/net", "ns/pid", "ns/cgroup", "ns/mnt"};

struct namespaces no_namespaces(void) {
  struct namespaces none;
  for (int kind = 0; kind < NS_KINDS; kind++) none.fd[kind] = -1;
  return none;
}

int open_namespace(int process, enum namespace_kind kind) {
  return MUST(openat(process, files[kind], O_RDONLY | O_CLOEXEC), "open %s", files[kind]);
}

void enter_namespace(const struct namespaces *namespaces, enum namespace_kind kind) {
  if (namespaces->fd[kind] >= 0) MUST(setns(namespaces->fd[kind], 0), "enter %s", files[kind]);
}

bool send_namespaces(int socket, const struct namespaces *namespaces) {
  char names[NS_KINDS + 1] = "";
  int fds[NS_KINDS], count = 0;
  for (int kind = 0; kind < NS_KINDS; kind++) {
    if (namespaces->fd[kind] < 0) continue;
    names[count] = letters[kind];
    fds[count++] = namespaces->fd[kind];
  }
  return send_fds(socket, FRAME_DONE, names, fds, count);
}

struct namespaces parse_namespaces(const struct frame *frame) {
  struct namespaces received = no_namespaces();
  for (int i = 0; i < frame->fd_count && frame->payload[i]; i++) {
    const char *letter = strchr(letters, frame->payload[i]);
    if (letter) received.fd[letter - letters] = frame->fds[i];
  }
  return received;
}

struct namespaces ask_for_namespaces(const char *socket_name) {
  int owner = connect_to(socket_name);
  struct frame answer;
  if (!send_text(owner, FRAME_NAMESPACES, "") || !receive_frame(owner, &answer)) {
    errno = ECONNRESET;
    fail("join the namespaces of %s", socket_name);
  }
  if (answer.type == FRAME_FAILED) fail_with(answer.payload);
  struct namespaces received = parse_namespaces(&answer);
  free_frame(&answer);
  close(owner);
  return received;
}
