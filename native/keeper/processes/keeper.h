/*
 * A container's keeper. It lives in the container's folder from the container's creation to its exit, answers on the
 * socket `socket` there, and needs no agent meanwhile.
 *
 *   sandbox SOCKET        the holder whose namespaces it joins
 *   pod-pids              it joins the holder's PID namespace too
 *   target-pids SOCKET    or that of another container
 *   stdin-once            the input ends when the first client's does
 */
#pragma once

#include "base/spec.h"

/* `creator` is the connection that asked for the container; it becomes the journal's first watcher. */
_Noreturn void keep_container(int creator, const struct spec *spec);
