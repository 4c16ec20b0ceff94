#!/bin/sh
# Builds dist/: the bundled command and library, the native programs and, unless --no-types, the type declarations.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/node_modules/.bin:$PATH

make -s -j2 -C native
rm -rf dist/chunks dist/types
esbuild agent=src/cli/main.ts index=src/agent/index.ts image-worker=src/images/install/worker-main.ts yaml-to-json=src/kube/yaml-to-json.ts --outdir=dist --log-level=warning \
  --bundle --splitting --format=esm --platform=node --target=node20 --chunk-names='chunks/[name]-[hash]' \
  --minify-whitespace --minify-syntax --legal-comments=external \
  --banner:js="import { createRequire as _createRequire } from 'node:module'; const require = _createRequire(import.meta.url);"
chmod +x dist/agent.js
[ "${1:-}" = --no-types ] || { sh scripts/generate-types.sh && node node_modules/typescript-native/bin/tsc; }
