// A connection to an address that was not granted finds no listener, so the kernel refuses it and the relay sees
// nothing. These watch for the kernel's answers, so that the owner can be told.
#pragma once

#include <netinet/in.h>
#include <stdbool.h>

struct refusal {
  char address[INET6_ADDRSTRLEN];
  unsigned port;
};

// A socket that becomes readable when a TCP connection is refused, or -1 where the kernel offers none.
int watch_refusals(int family);
bool read_refusal(int watcher, struct refusal *refusal);
