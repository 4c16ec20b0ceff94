#!/bin/sh
# Installs and builds what is missing, then runs the pods of examples/ on a node of their own, and removes it again.
# With arguments it is "agent run ARGUMENTS" instead.
set -eu
cd "$(dirname "$0")/.."

# An installed package comes built, and has no sources. A user may run a clone that another has built, without being
# able to write to it.
if [ -d src ] && { [ ! -x dist/agent.js ] || [ -n "$(find src native package.json -type f -newer dist/agent.js)" ]; }; then
  sh scripts/build.sh --no-types
fi

[ $# -eq 0 ] || exec node dist/agent.js run "$@"
exec node dist/demo.js
