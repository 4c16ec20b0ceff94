#!/usr/bin/env bash
# Usage, as root: prepare.sh FOLDER
# Makes, once, a minimal Debian as debian.tar, and from it a bootable machine: system.img, vmlinuz and initrd.img.
set -euo pipefail
mkdir -p "$1" && cd "$1"
[[ ! -f ready ]] || exit 0

needed=(debootstrap qemu-system-x86 e2fsprogs)
dpkg -s "${needed[@]}" >/dev/null 2>&1 || { apt-get update -qq && apt-get install -y -qq --no-install-recommends "${needed[@]}"; }

release=$(. /etc/os-release && echo "$VERSION_CODENAME")
# shellcheck disable=SC2016
mirror=$(apt-get indextargets --format '$(REPO_URI)' "Codename: $release" | sed -n 1p)
rm -rf --one-file-system system
unshare --mount debootstrap --variant=minbase "$release" system "$mirror" >debootstrap.log
rm system/var/cache/apt/archives/*.deb
tar -C system --numeric-owner -cf debian.tar .

cp -r /etc/apt/apt.conf.d system/etc/apt/
mkdir -p system/etc/initramfs-tools/conf.d
echo MODULES=list >system/etc/initramfs-tools/conf.d/small
unshare --mount sh -ec '
  mount -t proc proc system/proc
  export DEBIAN_FRONTEND=noninteractive
  install() { chroot system apt-get install -y -qq --no-install-recommends "$@"; }
  install initramfs-tools systemd-sysv dbus busybox-static uidmap
  printf "virtio_pci\nvirtio_blk\next4\n" >>system/etc/initramfs-tools/modules
  install linux-image-cloud-amd64
  chroot system useradd --create-home --uid 1000 tester
  chroot system apt-get clean' >install.log 2>&1

cat >system/etc/systemd/system/tests.service <<'UNIT'
[Unit]
After=dbus.service
SuccessAction=poweroff-force
FailureAction=poweroff-force

[Service]
Type=oneshot
ExecStart=/bin/sh -c 'mkdir /project && mount /dev/vdb /project && exec bash /project/test/vm/guest.sh'
StandardOutput=file:/dev/ttyS1
StandardError=inherit
UNIT
ln -s ../tests.service system/etc/systemd/system/multi-user.target.wants/
cp system/boot/vmlinuz-* vmlinuz
cp system/boot/initrd.img-* initrd.img
mkfs.ext4 -qF -d system system.img 2G
rm -rf --one-file-system system
touch ready
