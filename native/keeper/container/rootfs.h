/*
 * Builds a container's file system in its new mount namespace. The agent decides what goes where; this carries it out.
 * Every TARGET is resolved inside the new root, and made if it is missing.
 *
 *   root FOLDER                      the root is this folder, or, with layers, is mounted on it
 *   layer FOLDER                     the uppermost first; `upper` and `work` are in the working directory
 *   overlay-options OPTIONS          each is tried until the kernel takes one
 *   read-only-root
 *   overlays FOLDER                  where the sandbox's overlays are attached, for `bind` to take them from
 *
 * And, in the order given:
 *
 *   mount TARGET TYPE FLAGS DATA
 *   bind TARGET SOURCE FLAGS [SUBPATH]
 *   shm TARGET FALLBACK              the pod's shared memory, or a folder where the kernel cannot pass a mount
 *   device TARGET SOURCE
 *   mkdir TARGET
 *   symlink FOLDER NAME TEXT
 *   remount-ro TARGET                makes an earlier mount read-only
 *   writable TARGET                  keeps a folder writable in a read-only root
 *   protect TARGET                   makes a path read-only, if it exists
 *   mask TARGET                      hides a path, if it exists
 *
 * FLAGS are words: ro, rro (what is mounted beneath it too), nosuid, nodev, noexec, optional, slave, shared,
 * nolinks (in SUBPATH).
 */
#pragma once

#include "base/spec.h"

/*
 * A copy of a mount only stays a peer of the original if it is taken in the node's own mount namespace,
 * so call this before leaving it.
 */
void take_shared_mounts(const struct spec *spec);

/* Leaves the caller in the new root, with the node's files out of reach. The last two are detached mounts, or -1. */
void enter_new_root(const struct spec *spec, int shm, int overlays);

/* Makes the working directory, which must be a mount, the root, and lets go of every other mount. */
void pivot_here(void);
