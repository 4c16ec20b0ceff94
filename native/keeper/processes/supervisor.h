/*
 * proot reports the exit of whichever process ended last, passes on no signal, and waits for every descendant. So it
 * is given this program to run, which starts the workload and tells the keeper its PID and its true exit code.
 */
#pragma once

#include "base/spec.h"

/* Executes proot, with `control` passed on to the supervisor. */
_Noreturn void execute_launcher(const struct spec *container, int control);

/* The keeper's half: sends the supervisor its specs. */
bool send_specs_to_supervisor(int control, const struct spec *container, const struct spec *command);

int supervise_command(char **arguments);
