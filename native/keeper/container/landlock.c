#include "container/landlock.h"

#include <fcntl.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "base/fail.h"
#include "base/syscalls.h"

enum {
  GET_VERSION = 1,
  RULE_PATH_BENEATH = 1,
  SCOPE_ABSTRACT_SOCKETS = 1 << 0,
  SCOPE_SIGNALS = 1 << 1,

  ACCESS_EXECUTE = 1 << 0,
  ACCESS_WRITE_FILE = 1 << 1,
  ACCESS_READ_FILE = 1 << 2,
  ACCESS_READ_FOLDER = 1 << 3,
  ACCESS_TRUNCATE = 1 << 14,
  ACCESS_DEVICE_IOCTL = 1 << 15,
  ACCESS_CONNECT = 1 << 16, /* to a Unix socket; since version 9 */
  ACCESS_ALL = (1 << 17) - 1,
  ACCESS_READ = ACCESS_EXECUTE | ACCESS_READ_FILE | ACCESS_READ_FOLDER,
  ACCESS_ON_FILES =
      ACCESS_EXECUTE | ACCESS_WRITE_FILE | ACCESS_READ_FILE | ACCESS_TRUNCATE | ACCESS_DEVICE_IOCTL | ACCESS_CONNECT,
};

struct ruleset {
  uint64_t file_access, network_access, scopes;
};

struct __attribute__((packed)) path_rule {
  uint64_t access;
  int32_t fd;
};

int get_landlock_abi(void) {
  long version = syscall(SYS_landlock_create_ruleset, NULL, 0, GET_VERSION);
  return version < 0 ? 0 : version;
}

static void allow_path(int ruleset, const char *path, bool is_writable) {
  struct path_rule rule = {is_writable ? ACCESS_ALL : ACCESS_READ, open(path, O_PATH | O_CLOEXEC)};
  if (rule.fd < 0) return;
  struct stat status;
  MUST(fstat(rule.fd, &status), "examine %s", path);
  if (!S_ISDIR(status.st_mode)) rule.access &= ACCESS_ON_FILES;
  MUST(syscall(SYS_landlock_add_rule, ruleset, RULE_PATH_BENEATH, &rule, 0), "allow %s", path);
  close(rule.fd);
}

void apply_landlock(const struct spec *spec) {
  if (!find(spec, "landlock-signals")) return;
  bool limits_paths = find(spec, "landlock-path");
  struct ruleset handled = {.file_access = limits_paths ? ACCESS_ALL : 0,
                            .scopes = SCOPE_SIGNALS | (limits_paths ? SCOPE_ABSTRACT_SOCKETS : 0)};
  int ruleset = MUST(syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0), "use Landlock");
  FOR_EACH(rule, spec, "landlock-path") allow_path(ruleset, field(rule, 1), strcmp(field(rule, 2), "rw") == 0);
  /* Outside a user namespace, the kernel asks for this in place of a capability. */
  if (limits_paths) MUST(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), "forbid new privileges");
  MUST(syscall(SYS_landlock_restrict_self, ruleset, 0), "use Landlock");
  close(ruleset);
}
