#!/bin/sh
# Builds the agent's own OCI image archive from local files. Usage: image.sh [FILE [NAME]]
set -eu
cd "$(dirname "$0")/.."
[ -d node_modules ] || npm ci
sh scripts/build.sh --no-types
node_modules/.bin/esbuild src/join/image/main.ts --outfile=build/image.js --log-level=warning \
  --bundle --packages=external --format=esm --platform=node
exec node build/image.js "$@"
