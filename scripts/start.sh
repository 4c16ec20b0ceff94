#!/bin/sh
# Installs and builds what is missing, then runs the pods of examples/ on a node of their own, and removes it again.
# With arguments it is "agent run ARGUMENTS" instead.
set -eu
cd "$(dirname "$0")/.."

fail() { echo "npm start: $*" >&2; exit 1; }
[ "$(uname -s)" = Linux ] || fail "Skiff runs only on Linux, and this system is $(uname -s)."

# An installed package comes built, and has no sources.
if [ -d src ]; then
  command -v "${CC:-cc}" >/dev/null && command -v make >/dev/null ||
    fail 'building Skiff needs make and a C compiler; on Debian: apt-get install make gcc libc6-dev'
  [ -x node_modules/.bin/esbuild ] || npm ci --include=dev --no-audit --no-fund
  # A user may run a clone that another has built, without being able to write to it.
  if [ ! -x dist/agent.js ] || [ -n "$(find src native package.json -type f -newer dist/agent.js)" ]; then
    sh scripts/build.sh --no-types
  fi
fi

[ $# -eq 0 ] || exec node dist/agent.js run "$@"
exec node scripts/demo.js
