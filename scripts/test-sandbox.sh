#!/usr/bin/env bash
# Usage, as root: test-sandbox.sh COMMAND...
# Runs a command in mount, network, PID, UTS, IPC and cgroup namespaces of its own, beneath the caller's cgroups.
# When it ends, so does everything that it started, and its mounts, links, cgroups and temporary files are gone.
set -euo pipefail

# Prints a line for each mounted hierarchy: its mount point, this process's cgroup in it, and its controllers.
hierarchies() {
  local controllers path mount
  while IFS=: read -r _ controllers path; do
    if [[ -n $controllers ]]; then
      mount=$(findmnt -nf -t cgroup -O "$controllers" -o TARGET) || continue
    else
      mount=$(findmnt -nf -t cgroup2 -o TARGET) || continue
    fi
    echo "$mount $path $controllers"
  done </proc/self/cgroup
}

outside() {
  scratch=$(mktemp -d -t skiff-test.XXXXXX)
  cgroups=()
  trap clean_up EXIT
  local mount path controllers
  while read -r mount path controllers; do
    # In a container without a cgroup namespace, the mount point is the caller's own cgroup.
    [[ -d $mount$path ]] || path=
    mkdir "$mount$path/${scratch##*/}"
    cgroups+=("$mount$path/${scratch##*/}")
    if [[ $controllers == *cpuset* ]]; then cp "$mount$path"/cpuset.{cpus,mems} "${cgroups[-1]}"; fi
  done < <(hierarchies)
  (
    for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
    SKIFF_TEST_SANDBOX=$scratch exec unshare --mount --net --pid --uts --ipc --cgroup --fork --kill-child --mount-proc \
      bash "$0" --inside "$@"
  ) <&0 &
  sandbox=$!
  wait "$sandbox"
}

clean_up() {
  set +e
  [[ -z ${sandbox:-} ]] || kill -KILL "$sandbox" 2>/dev/null
  for cgroup in "${cgroups[@]}"; do
    # A cgroup is busy until the last of its processes has gone.
    for _ in {1..100}; do find "$cgroup" -depth -type d -delete 2>/dev/null && break; sleep 0.1; done
  done
  rm -rf --one-file-system "$scratch"
}

inside() {
  local scratch=$SKIFF_TEST_SANDBOX mounted mount controllers
  mounted=$(hierarchies)
  mount --make-rshared /
  mount -t sysfs sysfs /sys
  [[ $mounted == '/sys/fs/cgroup '* ]] || mount -t tmpfs -o mode=755 cgroups /sys/fs/cgroup
  while read -r mount _ controllers; do
    mkdir -p "$mount"
    case $controllers in
      '') mount -t cgroup2 cgroup "$mount" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "$mount" ;;
      *) mount -t cgroup -o "$controllers" cgroup "$mount" ;;
    esac
  done <<<"$mounted"

  # containerd, CNI plugins and kubelet write to these whatever they are told.
  for folder in /run /var/log /var/lib/cni /var/lib/kubelet; do
    mkdir -p "$folder" "$scratch/private$folder"
    mount --bind "$scratch/private$folder" "$folder"
  done
  chmod 1777 "$scratch"
  export TMPDIR=$scratch

  # Some tests become an ordinary user, who must reach the project even if it lies in root's home.
  if ! setpriv --reuid 1000 --regid 1000 --clear-groups test -x "$PWD"; then
    mkdir /run/project
    mount --rbind . /run/project
    cd /run/project
  fi

  echo skiff-test >/proc/sys/kernel/hostname
  ip link set lo up
  ip link add eth0 type veth peer name nowhere
  ip address add 192.0.2.1/24 dev eth0
  ip link set eth0 up
  ip link set nowhere up
  unset {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY

  # This shell stays as process 1, and reaps orphans while it waits.
  "$@"
  exit
}

if [[ ${1:-} == --inside ]]; then inside "${@:2}"; else outside "$@"; fi
