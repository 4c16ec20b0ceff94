#!/usr/bin/env bash
# Runs inside the virtual machine, under systemd, with the project at /project.
set -euo pipefail
cd /project
ln -s /project/node /usr/local/bin/node
ln -s /project/dist/agent.js /usr/local/bin/agent
echo "Linux $(uname -r), $(stat -fc %T /sys/fs/cgroup) at /sys/fs/cgroup, $(systemctl --version | sed -n 1p)"

export SKIFF_TEST_VM=guest
ava='node node_modules/ava/entrypoints/cli.mjs --serial --timeout 20m'
delegated() { systemd-run --quiet --wait --pipe --same-dir --property Delegate=yes --setenv SKIFF_TEST_VM "$@" | cat; }

echo '== root, in a container-like cgroup namespace that the pre-detection script prepares'
delegated --setenv SKIFF_TEST_ISOLATION=namespaces unshare --cgroup --mount sh -ec "
  exec 2>&1
  umount /sys/fs/cgroup && mount -t cgroup2 none /sys/fs/cgroup
  sh scripts/cgroup_pre_detect.sh
  $ava build/test/runtime/contract-process.test.js build/test/vm/cgroup-v2.test.js"

echo '== a user with subordinate IDs and a delegated cgroup'
delegated --uid tester --setenv SKIFF_TEST_ISOLATION=userns sh -ec "
  exec 2>&1
  leaf=/sys/fs/cgroup\$(cut -d: -f3 /proc/self/cgroup)/skiff-agent
  mkdir \$leaf && echo 0 >\$leaf/cgroup.procs
  $ava build/test/runtime/contract-process.test.js build/test/vm/cgroup-v2.test.js"

echo '== the systemd units'
$ava build/test/vm/systemd.test.js | cat
echo 'the virtual machine passed'
