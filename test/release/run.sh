#!/usr/bin/env bash
# Usage: run.sh [NODE_VERSION...]
# Installs the last commit as its users do, from a git URL and from a tarball, and runs it on each Node.js.
set -euo pipefail
cd "$(dirname "$0")/../.."
project=$PWD
versions=("$@")
((${#versions[@]})) || versions=(20 22 24)
quick_tests=(cli/program kube/quantity kube/yaml images/reference images/layer-digester)

[[ -d node_modules ]] || npm ci
tools=${SKIFF_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/skiff-test-tools}
work=$(mktemp -d -t skiff-release.XXXXXX)
trap 'rm -rf --one-file-system "$work"' EXIT

step() { echo "== $*"; }

# Usage: install_in FOLDER PACKAGE...
install_in() {
  mkdir "$1"
  echo '{ "type": "module" }' >"$1/package.json"
  (cd "$1" && npm install --no-audit --no-fund --loglevel=error "${@:2}")
}

# Usage: play FOLDER      Runs the example job with the command installed there.
play() {
  local command=(bash -euc '
    agent=("$1/.bin/agent" --root-dir "$(mktemp -d -p "$2")")
    "${agent[@]}" image builtin machine:1
    "${agent[@]}" play "$1/skiff-agent/examples/job.yaml"' play "$1/node_modules" "$work")
  [[ $EUID != 0 ]] || command=(bash scripts/test-sandbox.sh "${command[@]}")
  "${command[@]}" | grep 'Hello from pod hello'
}

step 'from a git URL'
install_in "$work/git" "git+file://$project"
play "$work/git"

step 'from a tarball, with no compiler'
tarball=$work/$(npm pack --silent --pack-destination "$work")
CC=no-compiler install_in "$work/tarball" "$tarball" "@types/node@$(node -p 'require("@types/node/package.json").version')"

step "the library's types"
cp examples/embed/embed.js "$work/tarball"
(cd "$work/tarball" && node "$project/node_modules/typescript-native/bin/tsc" \
  --noEmit --strict --allowJs --checkJs --module nodenext --types node embed.js)

sh scripts/compile-tests.sh
quick_tests=("${quick_tests[@]/#/build/test/}")
for version in "${versions[@]}"; do
  node=$tools/node-$version
  [[ -x $node/bin/node ]] || micromamba create -q -y -p "$node" --override-channels -c conda-forge "nodejs=$version"
  (
    PATH=$node/bin:$PATH
    step "on Node.js $(node --version)"
    play "$work/tarball"
    node_modules/.bin/ava "${quick_tests[@]/%/.test.js}"
  )
done

step 'from a tarball that another processor type built'
native=$work/tarball/node_modules/skiff-agent/dist/native
for file in "$native"/*; do echo foreign >"$file"; done
(cd "$work/tarball" && npm rebuild --loglevel=error skiff-agent)
play "$work/tarball"
if [[ $EUID == 0 ]]; then
  step 'from the archive, in a root file system with no Node.js and no C library'
  sh scripts/archive.sh "$work/skiff.tar.gz"
  bash scripts/test-sandbox.sh bash test/release/bare-root.sh "$work/skiff.tar.gz"
fi
step passed
