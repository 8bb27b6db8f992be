#!/usr/bin/env bash
# Runs the tests in a build that counts lines, and fails if they reach under 90% of those of sim/ and models/.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=build-coverage

# A forked simulation ends with _exit, which would not write its counts.
mkdir -p "$folder"
cc -c -x c -o "$folder/dump.o" - <<'END'
void __gcov_dump(void), __real__exit(int status);
void __wrap__exit(int status) { __gcov_dump(); __real__exit(status); }
END
SKEW_PACKAGES=gcovr SKEW_TARGET=all tools/setup.sh "$folder" -DCMAKE_BUILD_TYPE=Debug -DSKEW_HW=OFF \
    -DCMAKE_C_FLAGS="--coverage -O1" -DCMAKE_CXX_FLAGS="--coverage -O1" \
    -DCMAKE_EXE_LINKER_FLAGS="--coverage -Wl,--wrap=_exit $PWD/$folder/dump.o"
find "$folder" -name '*.gcda' -delete
# Two of the tests left out link the library into programs that count no lines.
(cd "$folder" && ctest --parallel "$(nproc)" --output-on-failure --exclude-regex 'install|promises|limits')
gcovr --root . --filter sim/ --filter models/ --gcov-ignore-parse-errors --fail-under-line 90 "$folder"/CMakeFiles/{core,adapter}.dir
