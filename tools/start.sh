#!/usr/bin/env bash
# Sets skew up, and replays what XLA compiled for the program of openxla/xla#19555 on four modelled H100s.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/setup.sh

example=(build/skew run tests/data/xla/jax-0.10.2/cm_unrolled --xla-permute memcpy)
printf '\n$ %s\n' "${example[*]}"
# Status 1 says that the example's races made this run wrong, which is no failure of the set-up.
"${example[@]}" || (($? == 1))
