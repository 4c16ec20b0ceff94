/* Exec, attach and port forwarding. Each runs in a process of its own, so a slow peer never holds up a keeper. */
#pragma once

#include "base/spec.h"
#include "container/namespaces.h"

/*
 * Runs `command` in the container. If the peer leaves first, the command and all its descendants are killed.
 * With the directive `hook`, it is over when it exits, and what it left running stays.
 * `lifeline` becomes readable when the container has ended.
 */
_Noreturn void serve_exec(int peer, const struct spec *container, const struct spec *command,
                          const struct namespaces *namespaces, int lifeline);

/* Relays the main process's input (or -1) and copies of its output, until those end, or else the peer's input does. */
_Noreturn void serve_attach(int peer, int input, const int outputs[2], bool is_terminal, bool outlasts_input);

/* Joins the peer to a TCP port on this network namespace's loopback. */
_Noreturn void serve_dial(int peer, int port);
