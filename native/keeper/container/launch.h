/* The last steps of a workload's process, inside the container's root. */
#pragma once

#include "base/spec.h"
#include "container/account.h"

/* Becomes the container's user, with no more than its privileges. The streams become that user's. */
void switch_to_user(const struct spec *container, struct account *account);

/* Executes the command as execvp() would, but by the container's PATH and with no shell to fall back on. */
_Noreturn void execute(const struct spec *container, const struct spec *command, const struct account *account);
