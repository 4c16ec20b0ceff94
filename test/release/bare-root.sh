#!/usr/bin/env bash
# Usage: bare-root.sh ARCHIVE      As root, inside scripts/test-sandbox.sh.
# Follows docs/kuscia.md in a root file system that holds only a static busybox, laid out as Kuscia's container is.
set -euo pipefail
root=$(mktemp -d)
mount -t tmpfs -o mode=755 bare "$root"
mkdir -p "$root"/{bin,dev,etc,old,proc,sys,tmp,home/kuscia/{containerd,var}}
cp "$(command -v busybox)" "$root/bin"
for name in $(busybox --list); do [[ -e $root/bin/$name ]] || ln -s busybox "$root/bin/$name"; done
mount -t tmpfs volume "$root/home/kuscia/containerd"
for folder in dev proc sys; do mount --rbind "/$folder" "$root/$folder"; done

cd "$root"
exec unshare --mount busybox sh -euc '
  busybox pivot_root . old
  exec /bin/env -i PATH=/bin /bin/sh -euc "$0"' '
  umount -l /old
  cd /home/kuscia
  tar -xz -C containerd
  mkdir -p containerd/skiff-state
  ln -s ../containerd/skiff-state var/agent
  ln -s /home/kuscia/containerd/skiff/bin/agent /bin/agent
  agent version

  # Loading an image and reading a large manifest each start another Node.js.
  mkdir -p /tmp/image/layer/bin && cd /tmp/image
  cp /bin/busybox layer/bin && ln -s busybox layer/bin/echo && tar -cf layer.tar -C layer bin
  echo "{\"os\":\"linux\",\"rootfs\":{\"type\":\"layers\",\"diff_ids\":[\"sha256:$(sha256sum <layer.tar | cut -c-64)\"]}}" >config.json
  echo "[{\"Config\":\"config.json\",\"RepoTags\":[\"box:1\"],\"Layers\":[\"layer.tar\"]}]" >manifest.json
  tar -c manifest.json config.json layer.tar | agent --root-dir /home/kuscia image load
  cd /home/kuscia

  cp containerd/skiff/examples/kuscia/kuscia.yaml .
  agent --root-dir /home/kuscia --config kuscia.yaml play containerd/skiff/examples/kuscia/task.yaml
  { seq 5000 | sed "s/^/# /"
    echo "{apiVersion: v1, kind: Pod, metadata: {name: p}, spec: {restartPolicy: Never, containers: [{name: c, image: \"box:1\", command: [echo, from the image]}]}}"
  } | agent --root-dir /home/kuscia play - | grep "from the image"
' <"$1"
