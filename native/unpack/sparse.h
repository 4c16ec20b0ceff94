// Sparse files, which an archive holds as a map of extents and then their data.
#pragma once

#include "entry.h"

// Reads the digits at `*text` and moves past them. Fails if there are none, or too many.
uint64_t read_decimal(const char **text);

void sparse_add(struct tar_entry *entry, uint64_t offset, uint64_t size);
// Adds the extents of "OFFSET,SIZE,OFFSET,SIZE…".
void sparse_add_list(struct tar_entry *entry, const char *list);
void sparse_write(struct tar_entry *entry, int fd);
