#pragma once

#include <netinet/in.h>
#include <stdbool.h>

union address {
  struct sockaddr any;
  struct sockaddr_in v4;
  struct sockaddr_in6 v6;
};

// False unless `text` is an IPv4 or IPv6 address.
bool parse_address(const char *text, unsigned port, union address *address);
// The address without its port, in network order, and its length.
const void *address_bytes(const union address *address, size_t *length);
