// The part of unpacking that depends on the layers below. They are written at the same time, so it comes last.
#pragma once

#include "overlay.h"

// Notes that the lower layers' `path` is removed, or with `only_content`, what it holds.
void settle_removal(const char *path, bool only_content);
// Marks the removals, then gives every folder its attributes.
void settle(int root, struct stack lowers);
