#!/usr/bin/env bash
# Fuzzes skew's parsers with libFuzzer, under ASan and UBSan, one after another. It needs clang and its runtime libraries
# (on Debian, clang and libclang-rt-dev). A later run goes on from the inputs that it keeps in build-fuzz/corpus.
#
# usage: tools/fuzz.sh [SECONDS_EACH [TARGET...]]
set -euo pipefail
cd "$(dirname "$0")/.."
folder=build-fuzz
CC=clang CXX=clang++ cmake -B $folder --log-level=WARNING -DSKEW_FUZZ=ON -DSKEW_SANITIZE=ON -DCMAKE_BUILD_TYPE=Debug \
    "-DCMAKE_C_FLAGS=-O1 -fsanitize=fuzzer-no-link" >/dev/null
cmake --build $folder --parallel "$(nproc)" --target fuzzer >&2

targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <($folder/tests/fuzzer)
scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d) # a disk is many times slower
trap 'rm -rf "$scratch"' EXIT

status=0
for target in "${targets[@]}"; do
    mkdir -p "$folder/corpus/$target" "$folder/found/$target"
    log=$folder/$target.log
    if TMPDIR=$scratch G_SLICE=always-malloc SKEW_FUZZ_TARGET=$target SKEW_FUZZ_CORPUS=$folder/corpus/$target \
        $folder/tests/fuzzer -max_total_time="${1:-60}" -timeout=30 -rss_limit_mb=2048 -max_len=50000 \
        -artifact_prefix="$folder/found/$target/" "$folder/corpus/$target" >"$log" 2>&1; then
        echo "$target: $(tail -n 1 "$log")"
    else
        echo "$target: FAILED; see $log. Fix it, and move its input from $folder/found to tests/data/crashes/$target"
        status=1
    fi
done
exit $status
