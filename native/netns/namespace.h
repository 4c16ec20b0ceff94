// Entering a pod's network namespace. A failure ends the program.
#pragma once

// Enters the namespace at `path` and changes nothing in it. It refuses the caller's own, and one that has more than
// loopback, unless that has the interface `own_link` (which may be NULL) from an earlier visit.
// Returns a text that tells this namespace from any other that the path may name later.
const char *enter_namespace(const char *path, const char *own_link);
