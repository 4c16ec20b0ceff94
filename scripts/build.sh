#!/bin/sh
# Builds dist/: the bundled command and library, the native programs and, unless --no-types, the type declarations.
set -eu
cd "$(dirname "$0")/.."
PATH=$PWD/node_modules/.bin:$PATH

sh scripts/build-native.sh
# npm leaves this out when it prepares a git URL for a global install.
[ -x node_modules/.bin/esbuild ] || npm ci --global=false --include=dev --ignore-scripts
rm -rf dist/chunks dist/types
esbuild agent=src/cli/main.ts index=src/agent/index.ts demo=src/cli/demo.ts \
  image-worker=src/images/install/worker-main.ts digest-thread=src/images/install/digest-thread.ts \
  yaml-main=src/kube/yaml-main.ts receipt-digests=src/seal/receipts/digest-thread.ts relay=src/seal/network/relay/main.ts \
  local-relay=src/local-network/relay/main.ts \
  fs-group=src/pods/volumes/fs-group-main.ts \
  --outdir=dist --metafile=build/bundle.json --log-level=warning \
  --bundle --splitting --format=esm --platform=node --target=node20 --chunk-names='chunks/[name]-[hash]' \
  --minify-whitespace --minify-syntax --legal-comments=external \
  --banner:js="import { createRequire as _createRequire } from 'node:module'; const require = _createRequire(import.meta.url);"
chmod +x dist/agent.js

# The bundle holds copies of other packages, so their licences go with it.
for package in $(grep -oE '"(node_modules/(@[^/"]+/)?[^/"]+/)+' build/bundle.json | tr -d '"' | sort -u); do
  printf '\n===== %s\n\n' "${package##*node_modules/}"
  find "$package" -maxdepth 1 -type f \( -iname 'licen[cs]e*' -o -iname 'notice*' \) -exec cat {} +
done >dist/THIRD-PARTY-LICENSES.txt

[ "${1:-}" = --no-types ] || { sh scripts/generate-types.sh && node node_modules/typescript-native/bin/tsc; }
