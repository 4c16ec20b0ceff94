// Reads tar archives: V7, ustar, star, GNU and PAX, with every format of sparse file.
#pragma once

#include "entry.h"

// Moves `entry`, which starts out zeroed, to the next file. At the end it frees the entry and returns false.
bool tar_next(struct tar_entry *entry);
void tar_write_content(struct tar_entry *entry, int fd);
