/* Namespaces as open descriptors, passed between keepers over their sockets. No one finds another's by its PID. */
#pragma once

#include "base/wire.h"

/* In the order in which they are entered. */
enum namespace_kind {
  NS_USER, NS_IPC, NS_UTS, NS_NET, NS_PID, NS_CGROUP, NS_MOUNT,
  /* These are not namespaces, but are passed along with them: two detached mounts, and a terminal. */
  NS_SHM, NS_OVERLAYS, NS_TERMINAL,
  NS_KINDS
};

/* Each is -1 where absent. */
struct namespaces {
  int fd[NS_KINDS];
};

struct namespaces no_namespaces(void);

/* `process` is an open folder of /proc. */
int open_namespace(int process, enum namespace_kind kind);

/* Does nothing if it is absent. */
void enter_namespace(const struct namespaces *namespaces, enum namespace_kind kind);

bool send_namespaces(int socket, const struct namespaces *namespaces);
struct namespaces parse_namespaces(const struct frame *frame);

/* Asks the holder or keeper that listens on `socket_name` for its namespaces. */
struct namespaces ask_for_namespaces(const char *socket_name);
