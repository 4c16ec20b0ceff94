#include "container/devices.h"

#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/fail.h"
#include "base/io.h"
#include "base/syscalls.h"

static const char *number_or_any(directive rule, int index) {
  return number_field(rule, index) < 0 ? "*" : field(rule, index);
}

void filter_devices_v1(const struct spec *spec, int folder) {
  MUST(write_setting(folder, "devices.deny", "a"), "deny devices");
  FOR_EACH(rule, spec, "allow-device") {
    char line[64];
    snprintf(line, sizeof line, "%s %s:%s %s", field(rule, 1), number_or_any(rule, 2), number_or_any(rule, 3),
             field(rule, 4));
    /* A device that the agent's own cgroup lacks cannot be passed on, and stays denied. */
    if (write_setting(folder, "devices.allow", line) < 0 && errno != EPERM) fail("allow the device %s", line);
  }
}

/* Version 2 asks a program instead. Its input is three words: access << 16 | type, major and minor. */
enum { RESULT, INPUT, TYPE, ACCESS, MAJOR, MINOR };
#define LOAD(into, word) {BPF_LDX | BPF_MEM | BPF_W, into, INPUT, 4 * (word), 0}
#define COMPUTE(operation, in, value) {BPF_ALU64 | operation | BPF_K, in, 0, 0, value}
#define SKIP_IF(test, of, value, count) {BPF_JMP | test | BPF_K, of, 0, count, value}
#define ANSWER(allowed) COMPUTE(BPF_MOV, RESULT, allowed), {BPF_JMP | BPF_EXIT, 0, 0, 0, 0}
#define MAX_INSTRUCTIONS 4096

static int denied_access(const char *granted) {
  return (strchr(granted, 'r') ? 0 : BPF_DEVCG_ACC_READ) | (strchr(granted, 'w') ? 0 : BPF_DEVCG_ACC_WRITE) |
         (strchr(granted, 'm') ? 0 : BPF_DEVCG_ACC_MKNOD);
}

void filter_devices_v2(const struct spec *spec, int folder) {
  static const struct bpf_insn unpack[] = {LOAD(TYPE, 0),   COMPUTE(BPF_AND, TYPE, 0xffff),
                                           LOAD(ACCESS, 0), COMPUTE(BPF_RSH, ACCESS, 16),
                                           LOAD(MAJOR, 1),  LOAD(MINOR, 2)};
  static const struct bpf_insn deny[] = {ANSWER(0)};
  struct bpf_insn *program = calloc(MAX_INSTRUCTIONS, sizeof *program);
  if (!program) fail("build the device filter");
  struct bpf_insn *end = mempcpy(program, unpack, sizeof unpack);

  FOR_EACH(rule, spec, "allow-device") {
    int major = number_field(rule, 2), minor = number_field(rule, 3);
    const struct bpf_insn allow[] = {
        SKIP_IF(BPF_JNE, TYPE, *field(rule, 1) == 'b' ? BPF_DEVCG_DEV_BLOCK : BPF_DEVCG_DEV_CHAR, 5),
        SKIP_IF(BPF_JSET, ACCESS, denied_access(field(rule, 4)), 4),
        SKIP_IF(BPF_JNE, MAJOR, major, major < 0 ? 0 : 3),
        SKIP_IF(BPF_JNE, MINOR, minor, minor < 0 ? 0 : 2),
        ANSWER(1),
    };
    if (end + COUNT(allow) + COUNT(deny) > program + MAX_INSTRUCTIONS) REFUSE("the container has too many devices");
    end = mempcpy(end, allow, sizeof allow);
  }
  end = mempcpy(end, deny, sizeof deny);

  union bpf_attr request;
  memset(&request, 0, sizeof request);
  request.prog_type = BPF_PROG_TYPE_CGROUP_DEVICE;
  request.insns = (uintptr_t)program;
  request.insn_cnt = end - program;
  request.license = (uintptr_t) "Apache-2.0";
  int loaded = MUST(syscall(SYS_bpf, BPF_PROG_LOAD, &request, sizeof request), "load the device filter");

  memset(&request, 0, sizeof request);
  request.target_fd = folder;
  request.attach_bpf_fd = loaded;
  request.attach_type = BPF_CGROUP_DEVICE;
  request.attach_flags = BPF_F_ALLOW_MULTI;
  MUST(syscall(SYS_bpf, BPF_PROG_ATTACH, &request, sizeof request), "attach the device filter");
  close(loaded);
  free(program);
}
