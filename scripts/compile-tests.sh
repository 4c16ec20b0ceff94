#!/bin/sh
# Strips the types from src/ and test/ into build/, file by file, for ava to run.
set -eu
cd "$(dirname "$0")/.."
rm -rf build/src build/test
find src test -name '*.ts' -print0 |
  xargs -0 node_modules/.bin/esbuild --outbase=. --outdir=build --format=esm --target=node20 --sourcemap \
    --sources-content=false --log-level=warning
