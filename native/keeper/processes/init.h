/*
 * A container's PID 1, for a program that should be an ordinary process.
 * The kernel spares PID 1 every signal that it has no handler for.
 */
#pragma once

/* Returns in a new child. The caller stays: it forwards signals, reaps orphans, and exits with the child's exit code. */
void fork_under_init(void);
