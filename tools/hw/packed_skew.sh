#!/usr/bin/env bash
# `skew` in a pack. The libraries travel compressed, and are unpacked once, outside the folder.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
libraries=${TMPDIR:-/tmp}/skew-pack-$UID-$(<"$here/libraries.sum")
if [ ! -e "$libraries" ]; then
    fresh=$(mktemp -d "$libraries.XXXXXX")
    tar -C "$fresh" --no-same-owner -xzf "$here/libraries.tar.gz"
    mv -T "$fresh" "$libraries" 2>/dev/null || rm -r "$fresh" # another was quicker
fi
if [ -L "$libraries" ] || [ ! -O "$libraries" ]; then
    echo "skew: $libraries is another user's; set TMPDIR to a folder of your own" >&2
    exit 2
fi
LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} exec "$here/bin/skew" "$@"
