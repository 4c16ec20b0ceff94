#include "netlink.h"

#include <errno.h>
#include <string.h>
#include <sys/socket.h>

#include "fail.h"

int open_netlink(void) {
  int netlink = socket(AF_NETLINK, SOCK_RAW, NETLINK_ROUTE);
  if (netlink < 0) FAIL("cannot open a netlink socket");
  return netlink;
}

void append(struct request *request, const void *bytes, size_t length) {
  memcpy((char *)request + request->header.nlmsg_len, bytes, length);
  request->header.nlmsg_len += NLMSG_ALIGN(length);
}

void append_attribute(struct request *request, int type, const void *value, size_t length) {
  append(request, &(struct rtattr){.rta_len = RTA_LENGTH(length), .rta_type = type}, sizeof(struct rtattr));
  append(request, value, length);
}

struct request begin_request(int type, int flags, const void *message, size_t length) {
  struct request request = {
      .header = {.nlmsg_len = NLMSG_HDRLEN, .nlmsg_type = type, .nlmsg_flags = NLM_F_REQUEST | NLM_F_ACK | flags}};
  append(&request, message, length);
  return request;
}

struct rtattr *begin_nested(struct request *request, int type) {
  struct rtattr *nested = (struct rtattr *)((char *)request + request->header.nlmsg_len);
  append(request, &(struct rtattr){.rta_type = type}, sizeof *nested);
  return nested;
}

void end_nested(struct request *request, struct rtattr *nested) {
  nested->rta_len = (char *)request + request->header.nlmsg_len - (char *)nested;
}

bool submit(int netlink, const struct request *request) {
  struct {
    struct nlmsghdr header;
    struct nlmsgerr result;
  } answer;
  if (send(netlink, request, request->header.nlmsg_len, 0) < 0) return false;
  if (recv(netlink, &answer, sizeof answer, 0) < 0) return false;
  errno = -answer.result.error;
  return errno == 0 || errno == EEXIST;
}
