#!/usr/bin/env bash
# Runs the containerd suites against the containerd of Debian unstable. It is not in CI, since that version moves.
# Nothing is installed, and the machine's own package lists are left alone.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
(
  cd "$work"
  mkdir -p lists/partial parts
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror sid main" >sources.list
  apt=(apt-get -qq -o Dir::Etc::sourcelist="$work/sources.list" -o Dir::Etc::sourceparts="$work/parts"
    -o Dir::State::lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" download containerd/sid
  dpkg -x containerd_*.deb .
  usr/bin/containerd --version
)
(($#)) || set -- test/runtime/contract-containerd.test.ts test/runtime/containerd/{runtime,agent}.test.ts
SKIFF_TEST_PATH=$work/usr/bin bash scripts/test.sh "$@"
