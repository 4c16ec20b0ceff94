#include "address.h"

#include <arpa/inet.h>
#include <string.h>

bool parse_address(const char *text, unsigned port, union address *address) {
  memset(address, 0, sizeof *address);
  if (strchr(text, ':')) {
    address->v6.sin6_family = AF_INET6;
    address->v6.sin6_port = htons(port);
    return inet_pton(AF_INET6, text, &address->v6.sin6_addr) == 1;
  }
  address->v4.sin_family = AF_INET;
  address->v4.sin_port = htons(port);
  return inet_pton(AF_INET, text, &address->v4.sin_addr) == 1;
}

const void *address_bytes(const union address *address, size_t *length) {
  bool is_v4 = address->any.sa_family == AF_INET;
  *length = is_v4 ? sizeof address->v4.sin_addr : sizeof address->v6.sin6_addr;
  return is_v4 ? (const void *)&address->v4.sin_addr : (const void *)&address->v6.sin6_addr;
}
