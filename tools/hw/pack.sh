#!/usr/bin/env bash
# Packs skew, the backend, their libraries and the hardware suite into a folder that runs where there is only an NVIDIA
# driver and a glibc as new as this machine's. It holds other projects' libraries, so it is not for release.
#
# usage: tools/hw/pack.sh FOLDER [BUILD_FOLDER]
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
refuse() {
    echo "$0: $1" >&2
    exit 2
}
[[ $# -ge 1 && $1 != -* ]] || refuse "usage: $0 FOLDER [BUILD_FOLDER]"
folder=$1 build=${2:-$here/../../build}
[ -x "$build/libexec/skew/skew-hw" ] ||
    refuse "$build has no backend; install the CUDA toolkit, and run: cmake -B build && cmake --build build"
[ ! -e "$folder" ] || rmdir "$folder" 2>/dev/null || refuse "$folder exists; remove it, or name another"

mkdir -p "$(dirname "$folder")"
work=$(mktemp -d "$folder.XXXXXX")
trap 'rm -rf "$work"' EXIT
install -D -s "$build/skew" "$work/bin/skew"
install -D -s "$build/libexec/skew/skew-hw" "$work/libexec/skew/skew-hw"
install -D -s "$build/lib/skew/adapter.so" "$work/lib/skew/adapter.so"
install "$here/suite.sh" "$work/suite.sh"
install "$here/packed_skew.sh" "$work/skew"
cp -R "$here/traces" "$here/../../tests/data/cases" "$work"

# The driver needs the glibc of its own machine. NCCL is not linked, and so not listed.
libraries=$(ldd "$work/bin/skew" "$work/lib/skew/adapter.so" "$work/libexec/skew/skew-hw")
! grep 'not found' <<<"$libraries" || refuse "the libraries above are missing; build again"
mkdir "$work/libraries"
sed -n 's/.* => \(.*\) (0x.*/\1/p' <<<"$libraries" | grep -vE '/lib(c|m|mvec|dl|rt|pthread|resolv|cuda)\.so' | sort -u |
    while read -r library; do cp -L "$library" "$work/libraries"; done
tar -C "$work/libraries" -cf - . | gzip -1 >"$work/libraries.tar.gz"
rm -r "${work:?}/libraries"
cksum <"$work/libraries.tar.gz" | tr ' ' - >"$work/libraries.sum"

cat >"$work/README.txt" <<TEXT
$("$build/skew" --version), for a machine with an NVIDIA driver and $(getconf GNU_LIBC_VERSION) or later.

  ./suite.sh report.txt             the hardware suite
  ./skew hw TRACE -o result.json    one trace

To use NCCL, put libnccl.so.2 on LD_LIBRARY_PATH.
This folder holds libraries of other projects, under their own licences. Do not publish it.
TEXT
chmod 755 "$work"
mv "$work" "$folder"
echo "packed $(du -sm --apparent-size "$folder" | cut -f1) MiB into $folder; there, run ./suite.sh report.txt"
