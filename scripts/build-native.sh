#!/bin/sh
# Builds native/ into dist/native/. With --unless-shipped, programs that came built for this processor type are kept.
set -eu
cd "$(dirname "$0")/.."

fail() { echo "$*" >&2; exit 1; }
[ "$(uname -s)" = Linux ] || fail "Skiff runs only on Linux, and this system is $(uname -s)."

processor=$(uname -m)
if [ "$(cat dist/native/processor.txt 2>/dev/null)" != "$processor" ]; then
  rebuild=--always-make
elif [ "${1:-}" = --unless-shipped ]; then
  exit
fi

compiler=${CC:-cc}
command -v "${compiler%% *}" >/dev/null && command -v make >/dev/null ||
  fail "Building Skiff for $processor needs make and a C compiler (on Debian: apt-get install make gcc libc6-dev)."
make -s -j2 -C native ${rebuild:-}
echo "$processor" >dist/native/processor.txt
