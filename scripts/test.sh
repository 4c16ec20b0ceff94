#!/usr/bin/env bash
# Sets itself up, builds, then runs the test files named (test/….test.ts), or all of them. Options go to ava.
# With --unit first, it installs nothing, and leaves out the files that need root, a server or the built command.
set -euo pipefail
cd "$(dirname "$0")/.."
if [[ ${1:-} == --unit ]]; then export SKIFF_TEST_UNIT=1; shift; fi
source scripts/test-setup.sh

files=("${@/#test\//build/test/}")
if [[ -n ${SKIFF_TEST_UNIT:-} && $* != *test/* ]]; then
  needs_more='support/(suite|agent|fake-registry|fake-cri|git|namespaces)\.js|createServer'
  mapfile -t -O $# files < <(grep -rLE --include='*.test.js' --exclude-dir=vm "$needs_more" build/test)
fi
command=(node_modules/.bin/ava "${files[@]/%.ts/.js}")
[[ -t 1 ]] && command+=(--color)
if [[ $EUID == 0 ]] && unshare --mount --net true 2>/dev/null; then command=(bash scripts/test-sandbox.sh "${command[@]}"); fi

status=0
"${command[@]}" 2>&1 | tee build/test.log || status=$?

log=$(sed 's/\x1b\[[0-9;]*m//g' build/test.log)
# ava's summary leaves out the passes when anything fails.
passed=$(grep -cE '^  (✔|√) ' <<<"$log" || true)
failures='(tests?|hooks?) failed|tests? remained pending|uncaught exception|unhandled rejection'
failed=$(awk "/^  [0-9]+ ($failures)/ { sum += \$1 } END { print sum + 0 }" <<<"$log")
# A file that could not be loaded, or did not exit, is in no line of the summary.
((status == 0 || failed > 0)) || failed=1
echo "$passed passed, $failed failed"
exit "$status"
