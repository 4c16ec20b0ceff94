/*
 * A sandbox's holder: the process that keeps alive what a pod's containers share, and hands it to their keepers.
 * It lives in the sandbox's folder and answers on the socket `socket` there. The sandbox is ready while it runs.
 *
 *   user-namespace UIDS GIDS
 *   mount-point FOLDER    any empty one
 *   own-uts HOSTNAME      an empty name keeps the node's
 *   own-ipc SHM_OPTIONS
 *   own-network
 *   own-pids
 *   sysctl FILE VALUE
 *   overlay BASE SUBPATH UPPER WORK
 *   overlay-options OPTIONS
 */
#pragma once

#include "base/spec.h"

/* `creator` is the connection that asked for the sandbox; it becomes the journal's first watcher. */
_Noreturn void hold_sandbox(int creator, const struct spec *spec);
