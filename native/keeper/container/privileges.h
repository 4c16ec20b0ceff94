/*
 * Gives up everything that the workload is not to have.
 *
 *   capabilities MASK     in hexadecimal; absent leaves them alone
 *   no-new-privileges
 *   seccomp PROGRAM       classic BPF, in hexadecimal
 *   mapped-ids COUNT      in a user namespace, the IDs below this exist
 */
#pragma once

#include <stdint.h>

#include "base/spec.h"
#include "container/account.h"

void drop_privileges(const struct spec *spec, const struct account *account);

/* Keeps those of `wanted` that this process has. */
void keep_capabilities(uint64_t wanted);
