#!/bin/sh
# Fails if the C modules of a program, or its folders, include each other in a circle. tsort names the circle.
set -eu
cd "$(dirname "$0")/../native"
for program in */; do
  edges=$(cd "$program" && grep -r '^#include "' -- * | sed -E 's/\.[ch]:#include "(.*)\.h".*/ \1/')
  echo "$edges" | tsort >/dev/null
  echo "$edges" | sed -E 's#/[^ ]*##g' | tsort >/dev/null
done
