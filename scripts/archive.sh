#!/bin/sh
# Builds an archive that runs from wherever it is unpacked, on a machine with nothing but /bin/sh and readlink. It holds
# this machine's Node.js with its libraries and loader, so the target's C library may be older, or absent.
# Usage: archive.sh [FILE]
set -eu
cd "$(dirname "$0")/.."
fail() { echo "$*" >&2; exit 1; }
[ -d node_modules ] || npm ci
sh scripts/build.sh --no-types

file=${1:-$PWD/build/skiff-$(node -p 'require("./package.json").version')-linux-$(uname -m).tar.gz}
# npm runs a script in the package's folder, and says where it was called.
case $file in /*) ;; *) file=${INIT_CWD:-$PWD}/$file ;; esac
umask 022
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
top=$work/skiff
mkdir -p "$top/bin" "$top/lib" "$top/libexec" "$top/scripts" "$(dirname "$file")"

cp -R package.json LICENSE README.md dist proto docs examples "$top"
cp scripts/cgroup_pre_detect.sh "$top/scripts"
rm -rf "$top/dist/types" "$top/dist/proto"
for program in dist/native/skiff-*; do
  ! ldd "$program" >/dev/null 2>&1 || fail "$program is not static. Install a static C library (glibc-static), and remove dist/native."
done

node=$(node -p process.execPath)
cp "$node" "$top/libexec/nodejs"
for licence in "${node%/bin/*}/LICENSE" "${node%/bin/*}/share/doc/nodejs/LICENSE" "${node%/bin/*}/share/doc/nodejs/copyright"; do
  [ ! -f "$licence" ] || cp "$licence" "$top/libexec/nodejs.LICENSE"
done
ldd "$node" | while read -r name arrow path _; do
  case $name in
    /*) cp "$name" "$top/lib/ld.so" ;;
    *) [ "$arrow" != '=>' ] || cp "$path" "$top/lib/$name" ;;
  esac
  # An older C library loads these by name in order to resolve a host.
  [ "$name" != libc.so.6 ] || for resolver in libnss_dns.so.2 libnss_files.so.2 libresolv.so.2; do
    [ ! -f "${path%/*}/$resolver" ] || cp "${path%/*}/$resolver" "$top/lib"
  done
done

# Unlike LD_LIBRARY_PATH, the loader's flag does not pass to the programs that the agent runs.
cat >"$top/libexec/node" <<'SCRIPT'
#!/bin/sh
top=${0%/libexec/node}
exec "$top/lib/ld.so" --library-path "$top/lib" "$top/libexec/nodejs" --require "$top/libexec/exec-path.cjs" "$@"
SCRIPT
cat >"$top/libexec/exec-path.cjs" <<'SCRIPT'
// Node.js would name the loader, with which the agent cannot start its helpers.
process.execPath = `${__dirname}/node`;
SCRIPT
# To the shell the second line runs the Node.js above, and to Node.js it is a comment. Links to this file work as ever.
{
  cat <<'SCRIPT'
#!/bin/sh
':' //; self=$(readlink -f "$0"); exec "${self%/dist/agent.js}/libexec/node" "$0" "$@"
SCRIPT
  sed 1d dist/agent.js
} >"$top/dist/agent.js"
chmod +x "$top/libexec/node" "$top/dist/agent.js"
ln -s ../dist/agent.js "$top/bin/agent"

tar -C "$work" --owner=0 --group=0 --numeric-owner -czf "$file" skiff
echo "$file ($(du -m "$file" | cut -f1) MB)"
