/* One-shot commands for the system calls that Node.js lacks. Each takes its arguments and returns an exit code. */
#pragma once

/* [--wait] [--shared]: locks descriptor 3, and so the caller's open file. Exits 1 if another holds the lock. */
int lock_command(char **arguments);

/* TEXT: a datagram to $NOTIFY_SOCKET. */
int notify_command(char **arguments);

/* PATH OPTIONS */
int mount_tmpfs_command(char **arguments);

/* ROOT SUBPATH TARGET [nolinks]: mounts ROOT/SUBPATH, which must not lead out of ROOT, on TARGET, made if need be. */
int bind_beneath_command(char **arguments);

/* PATH: exits 0 once the file system there has answered. */
int statfs_command(char **arguments);

/* PATH */
int remove_command(char **arguments);

/* UIDS GIDS PROGRAM [ARGUMENT...]: runs a program as root of a new user namespace. */
int as_root_command(char **arguments);

/* Exits 0: a workload with which to try an isolation. */
int succeed_command(char **arguments);

/* Exits 0 if this process can have a mount namespace of its own and mount in it. */
int try_mounting_command(char **arguments);

/* BASE SUBPATH UPPER WORK TARGET OPTIONS...: see mount_overlay_on_folder. */
int mount_overlay_command(char **arguments);

/* PATH: takes down every interface of that network namespace but loopback. */
int isolate_network_command(char **arguments);

/* Exits with the version of the kernel's Landlock, or 0. */
int landlock_abi_command(char **arguments);
