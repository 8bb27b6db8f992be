#!/usr/bin/env bash
# Sets skew up, and runs its tests.
#
# usage: tools/test.sh [BUILD_FOLDER [CMAKE_OPTION...]]
set -euo pipefail
cd "$(dirname "$0")/.."
folder=${1:-build}
SKEW_PACKAGES="python3 python3-jsonschema python3-pytest dpkg-dev ${SKEW_PACKAGES:-}" SKEW_TARGET=all tools/setup.sh "$folder" -DSKEW_TESTS=ON "${@:2}"

status=0
(cd "$folder" && ctest --parallel "$(nproc)" --output-on-failure) || status=$?
grep -h '^ok .*# SKIP' "$folder/Testing/Temporary/LastTest.log" | sed 's/^ok [0-9]* /skipped: /' || true
exit "$status"
