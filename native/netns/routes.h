// The two ways to lay out a pod's network. Both are safe to repeat. A failure ends the program.
#pragma once

#include "address.h"

// The far end of a routed pod's eth0. It is in the same namespace, and drops all that it gets.
#define DEAD_END "skiff0"

// For a sealed pod: puts its IP on loopback, and routes every address there.
void make_addresses_local(const union address *pod_ip);
// For a routed pod: puts its IP on eth0. What it sends to other addresses gets no answer from the kernel.
void add_dead_end(const union address *pod_ip);
