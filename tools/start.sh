#!/usr/bin/env bash
# Sets skew up, and checks a training loop that forgets to wait for its all-reduce.
set -euo pipefail
cd "$(dirname "$0")/.."
tools/setup.sh

example=(build/skew check traces/latent-race.jsonl)
printf '\n$ %s\n' "${example[*]}"
# Status 1 says that the example has a race, which is no failure of the set-up.
"${example[@]}" || (($? == 1))
