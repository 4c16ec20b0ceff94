#pragma once

/*
 * [CGROUP_PROCS_FILE...]: forks a keeper or a holder for each connection to the socket `spawner` in the working
 * directory, until standard input ends. Forking this small process takes a tenth of the time that forking Node.js
 * does, and its children share its pages. It first moves to the cgroups given, and closes standard output when it
 * listens.
 *
 *   folder FOLDER         where the new process lives
 */
int spawn_command(char **arguments);
