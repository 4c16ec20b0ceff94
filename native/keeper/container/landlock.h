/*
 * Confines a workload with Landlock, where namespaces cannot. It takes no privilege.
 *
 *   landlock-signals           it can signal and trace only its own descendants
 *   landlock-path PATH ro|rw   with any of these, it can open and connect to nothing else; PATH may be missing
 */
#pragma once

#include "base/spec.h"

/* The version of the kernel's Landlock, or 0. */
int get_landlock_abi(void);

/* Fails if the kernel cannot enforce all that the spec asks. */
void apply_landlock(const struct spec *spec);
