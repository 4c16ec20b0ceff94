#!/usr/bin/env bash
# Installs the programs that the tests run, and prints the folder whose bin/ and cni/ hold them.
# What cannot be had is reported and left out; the suites that need it then say so.
set -euo pipefail
tools=${SKIFF_TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/skiff-test-tools}

# Installed in the usual way. None of them is a service.
debian_installed=(apache2-utils attr git iproute2 iptables libcap2-bin openssh-client openssl proot runc skopeo zstd)
# Only unpacked, since installing them would start services or replace the machine's own programs.
debian_unpacked=(busybox-static containerd containernetworking-plugins docker-registry etcd-server)
conda=(kubernetes-server=1.34.3 kubernetes-node=1.34.3 kubernetes-client=1.34.3 kubernetes-helm cosign=3.0.4 traefik=3.7.1)
# The commit of the release whose running nodes this one must take over.
previous_release=5b618ba68f6ffa421a82bdf4087a84bc8d5c3593
project=$(realpath "$(dirname "$0")/..")

say() { echo "test tools: $*" >&2; }

update_package_lists() {
  [[ -n ${lists_updated:-} || $EUID != 0 ]] || apt-get update -qq
  lists_updated=1
}

install_debian() {
  dpkg -s "$@" >/dev/null 2>&1 && return
  [[ $EUID == 0 ]] || { say "for every suite, run as root: apt-get install $*"; return; }
  update_package_lists
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@" >/dev/null
}

unpack_debian() {
  update_package_lists
  mkdir debian && (cd debian && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@") || return
  for archive in debian/*.deb; do dpkg -x "$archive" debian && rm "$archive" || return; done
  ln -sfn debian/usr/lib/cni cni
  find "$tools/debian" -type f -path "$tools/debian*/bin/*" -exec ln -sf -t bin {} +
}

# conda-forge's Prometheus comes without promtool.
unpack_promtool() {
  update_package_lists
  mkdir promtool && (cd promtool && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@") || return
  dpkg --fsys-tarfile promtool/*.deb | tar -xC promtool ./usr/bin/promtool && rm promtool/*.deb || return
  ln -sf -t bin "$tools/promtool/usr/bin/promtool"
}

unpack_conda() {
  command -v micromamba >/dev/null || { say 'Kubernetes comes from conda-forge: install micromamba and run this again'; return 1; }
  micromamba create -q -y -p "$tools/conda" --override-channels -c conda-forge "$@" >/dev/null || return
  ln -sf -t bin "$tools"/conda/bin/{kube-apiserver,kube-controller-manager,kube-scheduler,kubectl,kubelet,helm,cosign,traefik}
}

unpack_prometheus() {
  command -v micromamba >/dev/null || { say 'Prometheus comes from conda-forge: install micromamba and run this again'; return 1; }
  micromamba create -q -y -p "$tools/prometheus" --override-channels -c conda-forge "$@" >/dev/null || return
  ln -sf -t bin "$tools/prometheus/bin/prometheus"
}

unpack_release() {
  git -C "$project" cat-file -e "$1" || { say 'the upgrade test needs the history: git fetch --unshallow'; return 1; }
  mkdir release && git -C "$project" archive "$1" | tar -xC release || return
  (cd release && npm ci --ignore-scripts --no-audit --no-fund && sh scripts/build.sh --no-types) >/dev/null || return
  rm -rf release/node_modules
  ln -sf "$tools/release/dist/agent.js" bin/previous-agent
}

# Usage: provide SOURCE PACKAGE...      Does nothing if exactly these packages were unpacked before.
provide() {
  local source=$1; shift
  [[ -f $source.done && $(<"$source.done") == "$*" ]] && return
  say "fetching $*"
  rm -rf "$source" "$source.done"
  if "unpack_$source" "$@"; then echo "$*" >"$source.done"; else say "could not fetch $*"; fi
}

mkdir -p "$tools/bin"
cd "$tools"
tools=$PWD
exec 9>lock
flock 9
if command -v apt-get >/dev/null; then
  install_debian "${debian_installed[@]}" >&2 || say "could not install ${debian_installed[*]}"
  provide debian "${debian_unpacked[@]}" >&2
  provide promtool prometheus >&2
else
  say "this is not Debian; put the programs of these packages on the PATH: ${debian_installed[*]} ${debian_unpacked[*]}"
fi
provide conda "${conda[@]}" >&2
provide prometheus prometheus=2.34 >&2
provide release "$previous_release" >&2
echo "$tools"
