#include "container/account.h"

#include <fcntl.h>
#include <grp.h>
#include <pwd.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fail.h"
#include "base/io.h"

#define MAX_TABLE_BYTES (16 << 20)

/* An image may have a pipe, a device or gigabytes under these names; then it has no table. */
static FILE *open_table(const char *path) {
  int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
  struct stat status;
  if (fd >= 0 && fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_size <= MAX_TABLE_BYTES)
    return fdopen(fd, "r");
  close_fd(&fd);
  return NULL;
}

static bool parse_id(const char *text, unsigned *id) {
  if (!*text || text[strspn(text, "0123456789")]) return false;
  unsigned long long number = strtoull(text, NULL, 10);
  if (number > INT_MAX) REFUSE("%s is too large for a user or group ID", text);
  *id = number;
  return true;
}

static void add_group(struct account *account, gid_t gid) {
  for (size_t i = 0; i < account->group_count; i++)
    if (account->groups[i] == gid) return;
  if (account->group_count == MAX_GROUPS) REFUSE("the container's user is in more than %d groups", MAX_GROUPS);
  account->groups[account->group_count++] = gid;
}

/* Returns the user's name, which is empty for a number that the image does not know. */
static const char *look_up_user(const char *user, struct account *account) {
  bool numeric = parse_id(*user ? user : "0", &account->uid);
  FILE *table = open_table("/etc/passwd");
  struct passwd *entry = NULL;
  while (table && (entry = fgetpwent(table)))
    if (numeric ? entry->pw_uid == account->uid : strcmp(entry->pw_name, user) == 0) break;
  if (table) fclose(table);
  if (!entry && !numeric) REFUSE("the image's /etc/passwd has no user %s; give a numeric runAsUser", user);

  snprintf(account->home, sizeof account->home, "%s", entry && entry->pw_dir && *entry->pw_dir ? entry->pw_dir : "/");
  account->gid = entry ? entry->pw_gid : 0;
  if (entry) account->uid = entry->pw_uid;
  return entry ? entry->pw_name : "";
}

void look_up_account(const struct spec *spec, struct account *account) {
  const char *group = field(find(spec, "user"), 2);
  const char *name = look_up_user(find_value(spec, "user"), account);
  bool group_known = !*group || parse_id(group, &account->gid);
  bool with_memberships = *name && !find(spec, "strict-groups");

  account->group_count = 0;
  FILE *table = open_table("/etc/group");
  for (struct group *entry; table && (entry = fgetgrent(table));) {
    if (!group_known && strcmp(entry->gr_name, group) == 0) {
      account->gid = entry->gr_gid;
      group_known = true;
    }
    for (char **member = entry->gr_mem; with_memberships && *member; member++)
      if (strcmp(*member, name) == 0) add_group(account, entry->gr_gid);
  }
  if (table) fclose(table);

  /* As under kubelet, a group name that the image lacks leaves the user's own group. */
  add_group(account, account->gid);
  FOR_EACH(extra, spec, "group") add_group(account, number_field(extra, 1));
}
