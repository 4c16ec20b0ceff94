#pragma once

#include <stdbool.h>

/*
 * Renames a log to "<path>.<YYYYMMDD-hhmmss>[.<n>]" and removes all but the newest `kept` of those.
 * The names only ever grow, whatever the clock does, since followers go by their order.
 */
bool set_log_aside(const char *path, int kept);
