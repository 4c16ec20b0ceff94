#!/usr/bin/env bash
# Tests what the usual suite cannot: a real Debian image here, and then cgroup v2, subordinate IDs and systemd in a
# virtual machine that boots Debian's kernel. Needs root and x86-64; the processor is emulated.
set -euo pipefail
cd "$(dirname "$0")/../.."
[[ $EUID == 0 && $(uname -m) == x86_64 ]] || { echo 'test:vm needs root on an x86-64 Debian machine' >&2; exit 2; }
export SKIFF_TEST_VM=${XDG_CACHE_HOME:-$HOME/.cache}/skiff-test-vm
bash test/vm/prepare.sh "$SKIFF_TEST_VM"
bash scripts/test.sh test/vm/debian-image.test.ts

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir "$scratch/project"
cp -a --link package.json ava.config.js build dist examples scripts test node_modules "$scratch/project" 2>/dev/null ||
  cp -a package.json ava.config.js build dist examples scripts test node_modules "$scratch/project"
cp "$(node -p process.execPath)" "$scratch/project/node"
mkfs.ext4 -qF -d "$scratch/project" "$scratch/project.img" 2G >/dev/null

timeout 90m qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 2G -nodefaults -display none -no-reboot -snapshot \
  -kernel "$SKIFF_TEST_VM/vmlinuz" -initrd "$SKIFF_TEST_VM/initrd.img" \
  -append 'root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off systemd.unified_cgroup_hierarchy=1' \
  -drive "file=$SKIFF_TEST_VM/system.img,format=raw,if=virtio" -drive "file=$scratch/project.img,format=raw,if=virtio" \
  -serial "file:$scratch/console" -serial stdio </dev/null | sed -u 's/\r//g' | tee "$scratch/output"
grep -qx 'the virtual machine passed' "$scratch/output" || { tail -n 30 "$scratch/console" >&2; exit 1; }
