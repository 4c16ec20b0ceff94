#!/bin/sh
# Writes the types of proto/ into dist/proto/, where the source finds them as `#proto/…`.
# The options must be those that src/net/protos.ts loads the definitions with.
set -eu
cd "$(dirname "$0")/.."
[ -f dist/proto/done ] && [ -z "$(find proto scripts/generate-types.sh -newer dist/proto/done)" ] && exit
rm -rf dist/proto
node_modules/.bin/proto-loader-gen-types --longs=Number --enums=String --defaults --grpcLib=@grpc/grpc-js \
  --targetFileExtension=.d.ts --importFileExtension=.js --outDir=dist/proto proto/*.proto
touch dist/proto/done
