// One file of a tar archive, as its headers describe it.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "attributes.h"

// A stretch of a sparse file that holds data.
struct extent {
  uint64_t offset, size;
};

struct tar_entry {
  char *path;
  char *link;  // the target of either kind of link
  bool is_hard_link;
  struct attributes attributes;
  dev_t device;
  uint64_t unread;  // the bytes of content that the archive still holds

  bool is_sparse;
  bool map_in_content;  // PAX sparse format 1.0
  uint64_t sparse_size;
  struct extent *extents;
  size_t extent_count;
};
