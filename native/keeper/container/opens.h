/*
 * Lists the files that a container opens through some of its mounts. This takes fanotify's marks on mounts, and so root.
 *
 *   opens-file FILE            gets each name once, ending in NUL; one more NUL at the end says that none is missing
 *   watch-opens TARGET NAME    the mount at TARGET in the container is called NAME in that list
 */
#pragma once

#include <sys/types.h>

#include "base/spec.h"

/* `process` is in the container's root and has not started. Returns what to poll, or -1 if there is to be no list. */
int watch_opens(const struct spec *spec, pid_t process);

/* Takes one batch of events, so that a busy workload cannot keep the caller from its other work. */
void record_opens(void);

/* Call it when nothing of the container runs any more. */
void finish_opens(void);
