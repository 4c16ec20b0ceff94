#!/usr/bin/env bash
# Builds, then runs the test files named (test/….test.ts), or all of them.
set -euo pipefail
cd "$(dirname "$0")/.."
[[ -d node_modules ]] || npm ci
sh scripts/build.sh --no-types
sh scripts/compile-tests.sh
files=("${@/#test\//build/test/}")
node_modules/.bin/ava "${files[@]/%.ts/.js}"
