/* skiff-keeper: what must outlive the agent, or happen between fork and exec, or call what Node.js cannot. */
#include <errno.h>
#include <string.h>

#include "base/fail.h"
#include "base/io.h"
#include "processes/spawner.h"
#include "processes/supervisor.h"
#include "tools.h"

static const struct command {
  const char *name;
  int least_arguments;
  int (*run)(char **arguments);
} commands[] = {
    {"spawn", 0, spawn_command},
    {"supervise", 0, supervise_command},
    {"lock", 0, lock_command},
    {"notify", 1, notify_command},
    {"mount-tmpfs", 2, mount_tmpfs_command},
    {"bind-beneath", 3, bind_beneath_command},
    {"statfs", 1, statfs_command},
    {"remove", 1, remove_command},
    {"as-root", 3, as_root_command},
    {"succeed", 0, succeed_command},
    {"try-mounting", 0, try_mounting_command},
    {"mount-overlay", 6, mount_overlay_command},
    {"isolate-network", 1, isolate_network_command},
    {"landlock-abi", 0, landlock_abi_command},
};

int main(int argc, char **argv) {
  for (const struct command *command = commands; command < commands + COUNT(commands); command++)
    if (argc >= 2 + command->least_arguments && strcmp(argv[1], command->name) == 0) return command->run(argv + 2);
  REFUSE("skiff-keeper is a part of Skiff that only the agent runs");
}
