#!/usr/bin/env bash
# Records the programs of world/expected.tsv with --world on PyTorch 2.11, and compares their verdicts. Those of eight
# ranks are also recorded as eight processes, which takes about 5 GiB, and must agree in time. No GPU is needed.
#
# usage: tests/programs/world_suite.sh [BUILD_FOLDER [PATTERN]]
set -euo pipefail
SKEW_TABLE=world/expected.tsv exec "$(dirname "$0")/torch_suite.sh" "${1:-build}" "${2:-.}"
