#!/usr/bin/env bash
# Checks the format and lint of all code, with the compile commands of a configured build that has the tests. It needs
# clang-format, clang-tidy, shellcheck, ruff and mypy.
#
# usage: tools/lint.sh [BUILD_FOLDER]
set -euo pipefail
cd "$(dirname "$0")/.."

files() {
    find sim models tools tests examples -type f -not -path 'tests/data/*' "$@" -print0
}

files \( -name '*.[ch]' -o -name '*.cpp' \) | xargs -0 clang-format --dry-run --Werror
files -name '*.sh' | xargs -0 shellcheck .ci/run
files -name '*.py' | xargs -0 ruff check --quiet --no-cache --line-length 120
files -name '*.py' | xargs -0 ruff format --quiet --no-cache --line-length 120 --check
find tools -name '*.py' -print0 | xargs -0 mypy --strict --cache-dir /dev/null
# Where there is no CUDA toolkit, the backend's CUDA calls have no headers.
unbuilt=tools/hw/cuda
! grep -q "$unbuilt/" "${1:-build}/compile_commands.json" || unbuilt=none
# Clang refuses this flag of GCC's.
commands=${1:-build}/lint
mkdir -p "$commands"
sed 's/ -fno-gnu-unique//' "${1:-build}/compile_commands.json" >"$commands/compile_commands.json"
files \( -name '*.c' -o -name '*.cpp' \) -not -path "$unbuilt/*" | xargs -0 -n 4 -P "$(nproc)" clang-tidy --quiet -p "$commands" 2>&1 |
    { grep -v 'warnings\? generated\.$' || true; }
echo "lint passed"
