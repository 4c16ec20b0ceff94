// The packets of a routed pod. The relay reads and makes them; these only pass them on, in hexadecimal.
#pragma once

#include "address.h"

// A socket that gets the pod's IPv4 packets to other addresses, but of TCP only each SYN. A failure ends the program.
int watch_packets(const union address *pod_ip);
// Sends the relay one that waits, if any does.
void report_packet(int watcher);
// Sends a hex-encoded IPv4 packet to the pod, ignoring failure.
void inject_packet(const char *hex, const union address *pod_ip);
