// PAX extended headers: records that override the fields of the header before which they stand.
#pragma once

#include "entry.h"

// Applies the records in `text`, which is followed by a zero byte and is changed on the way.
void pax_apply(struct tar_entry *entry, char *text, size_t size);
