/*
 * A keeper's account of its container, or a holder's of its sandbox: lines appended to the file `journal` and sent to
 * every watcher. The file is what remains when the process is gone. src/runtime/process/keeper/journal.ts lists the entries.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* Starts the journal in the working directory, with the connection that asked for this process as its watcher. */
void open_journal(int first_watcher);

/* Adds "<event> <milliseconds since the epoch> <details>". */
void record(const char *event, const char *details, ...) __attribute__((format(printf, 2, 3)));

/*
 * Adds the entry "created <time> <pid> <its start, in clock ticks since boot> <failure>". Returns false if no one is
 * left to hear it: then no agent knows of this process, and it must not linger.
 */
bool record_creation(pid_t pid, const char *failure);

/* Takes over a connection, and sends it the entries so far. */
void add_watcher(int peer);

/* Waits until the journal would survive a power cut. */
void sync_journal(void);
