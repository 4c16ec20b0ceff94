#include "container/privileges.h"

#include <grp.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "base/fail.h"
#include "base/syscalls.h"
#include "container/userns.h"

void keep_capabilities(uint64_t wanted) {
  struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
  struct __user_cap_data_struct halves[2];
  MUST(syscall(SYS_capget, &header, halves), "read capabilities");
  for (int i = 0; i < 2; i++) {
    uint32_t kept = halves[i].permitted & (wanted >> 32 * i);
    halves[i] = (struct __user_cap_data_struct){.effective = kept, .permitted = kept};
  }
  MUST(syscall(SYS_capset, &header, halves), "drop capabilities");
}

static void bound_capabilities(uint64_t wanted) {
  for (int capability = 0; capability < 64; capability++) {
    if (wanted >> capability & 1 || prctl(PR_CAPBSET_DROP, capability) == 0) continue;
    if (errno == EINVAL) return; /* past the last that this kernel has */
    fail("drop capability %d", capability);
  }
}

static unsigned hex_digit(char digit) { return digit <= '9' ? digit - '0' : digit - 'a' + 10; }

static void load_seccomp(const char *hex) {
  size_t size = strlen(hex) / 2;
  unsigned char *bytes = malloc(size);
  if (!bytes) fail("decode the seccomp profile");
  for (size_t i = 0; i < size; i++) bytes[i] = hex_digit(hex[2 * i]) << 4 | hex_digit(hex[2 * i + 1]);
  struct sock_fprog program = {.len = size / sizeof(struct sock_filter), .filter = (struct sock_filter *)bytes};
  MUST(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), "load the seccomp profile");
}

static void become(const struct account *account, unsigned mapped_ids) {
  gid_t groups[MAX_GROUPS];
  size_t count = 0;
  for (size_t i = 0; i < account->group_count; i++)
    if (account->groups[i] < mapped_ids) groups[count++] = account->groups[i];
  MUST(prctl(PR_SET_KEEPCAPS, 1), "keep capabilities");
  MUST(setgroups(count, groups), "set the user's groups");
  MUST(setresgid(account->gid, account->gid, account->gid), "become group %u", account->gid);
  MUST(setresuid(account->uid, account->uid, account->uid), "become user %u", account->uid);
}

void drop_privileges(const struct spec *spec, const struct account *account) {
  directive mapping = find(spec, "mapped-ids"), capabilities = find(spec, "capabilities");
  unsigned mapped_ids = mapping ? number_field(mapping, 1) : UINT_MAX;
  uint64_t wanted = strtoull(field(capabilities, 1), NULL, 16);

  /* An ID that the pod's namespace lacks is had from one more namespace, in which it stands for the pod's root. */
  bool is_mapped = account->uid < mapped_ids && account->gid < mapped_ids;
  if (!is_mapped) appear_as(account->uid, account->gid);

  /* From here to exec this process has no more rights than its neighbours, who must not be able to read it.
   * proot has to. */
  if (!find(spec, "launcher")) prctl(PR_SET_DUMPABLE, 0);
  if (capabilities) bound_capabilities(wanted);
  if (find(spec, "no-new-privileges")) MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
  if (is_mapped && mapped_ids > 1) become(account, mapped_ids);

  /* Without no-new-privileges, loading a filter takes a capability that is about to go. */
  keep_capabilities(UINT64_MAX);
  FOR_EACH(filter, spec, "seccomp") load_seccomp(field(filter, 1));
  /* exec takes these from any user but root. Until then they are the most that no-new-privileges lets a file grant. */
  if (capabilities) keep_capabilities(wanted);
}
