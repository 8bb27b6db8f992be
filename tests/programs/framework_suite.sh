#!/usr/bin/env bash
# Records the training frameworks of frameworks/expected.tsv on PyTorch 2.11, and compares their verdicts. The first run
# installs the releases that frameworks/*.txt pin into BUILD_FOLDER/frameworks. No GPU is needed.
#
# usage: tests/programs/framework_suite.sh [BUILD_FOLDER [PATTERN]]
set -euo pipefail
SKEW_TABLE=frameworks/expected.tsv exec "$(dirname "$0")/torch_suite.sh" "${1:-build}" "${2:-.}"
