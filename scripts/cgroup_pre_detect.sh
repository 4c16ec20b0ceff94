#!/bin/sh
# Prepares cgroup v2 inside a container, so that pods can be given limits.
#
# A version 2 cgroup that holds processes cannot pass controllers to its children. In a container with a cgroup
# namespace of its own, this moves the container's processes into a child, `init`, and then passes every controller
# on. Anywhere else it changes nothing: those processes and settings are not ours.
#
# Usage: cgroup_pre_detect.sh [CGROUP_MOUNT [OWN_CGROUP_FILE]]
set -u
top=${1:-/sys/fs/cgroup}
own=$(sed -n 's/^0:://p' "${2:-/proc/self/cgroup}")

leave() {
  echo "$1; nothing to prepare"
  exit 0
}

[ -f "$top/cgroup.controllers" ] || leave "cgroup v2 is not mounted at $top"
# Every cgroup has this file except the machine's own root.
[ -f "$top/cgroup.type" ] || leave "$top is the machine's root cgroup"
[ "$own" = / ] || [ "$own" = /init ] || leave "this process is in $own, not at the top of a cgroup namespace"

if [ ! -w "$top/cgroup.subtree_control" ] || ! mkdir -p "$top/init"; then
  echo "$top is read-only; mount it writable to have limits enforced" >&2
  exit 1
fi

wanted=$(sed 's/[^ ][^ ]*/+&/g' "$top/cgroup.controllers")
# A process may start another between the listing and the move, so it can take a few rounds.
for _ in 1 2 3 4 5; do
  processes=$(cat "$top/cgroup.procs")
  for process in $processes; do
    # One that has just ended cannot be moved, and need not be.
    { echo "$process" >>"$top/init/cgroup.procs"; } 2>/dev/null
  done
  if { echo "$wanted" >"$top/cgroup.subtree_control"; } 2>/dev/null; then
    echo "children of $top now have: $(cat "$top/cgroup.controllers")"
    exit 0
  fi
done
echo "cannot enable $wanted in $top/cgroup.subtree_control" >&2
exit 1
