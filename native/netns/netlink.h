// Requests to the kernel's routing interface.
#pragma once

#include <linux/rtnetlink.h>
#include <stdbool.h>
#include <stddef.h>

struct request {
  struct nlmsghdr header;
  char body[256];
};

int open_netlink(void);
struct request begin_request(int type, int flags, const void *message, size_t length);
void append(struct request *request, const void *bytes, size_t length);
void append_attribute(struct request *request, int type, const void *value, size_t length);
// What is appended between these two becomes the value of one attribute.
struct rtattr *begin_nested(struct request *request, int type);
void end_nested(struct request *request, struct rtattr *nested);
// False, with errno set, if the kernel refuses. Making what exists already counts as success.
bool submit(int netlink, const struct request *request);
