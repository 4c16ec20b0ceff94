#!/usr/bin/env bash
# Usage, as root: test-program.sh soak|bench [OPTION...]
# Sets itself up, builds, then runs test/NAME/main.ts in the sandbox.
set -euo pipefail
cd "$(dirname "$0")/.."
[[ $EUID == 0 ]] || { echo "$1 needs root, for namespaces, mounts and cgroups of its own" >&2; exit 1; }
source scripts/test-setup.sh
exec bash scripts/test-sandbox.sh node --enable-source-maps "build/test/$1/main.js" "${@:2}"
