// Entering and preparing a pod's network namespace. A failure ends the program.
#pragma once

#include "address.h"

// Enters the namespace at `path`, unless it is the caller's own or has a way out. Changes nothing in it.
// Returns a text that tells this namespace from any other that the path may name later.
const char *enter_namespace(const char *path);
// Puts the pod's IP on loopback, and routes every address there. Safe to repeat.
void make_addresses_local(const union address *pod_ip);
