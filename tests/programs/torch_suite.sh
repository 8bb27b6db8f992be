#!/usr/bin/env bash
# Records each PyTorch program of expected.tsv, and compares its verdict. The first run installs CUDA PyTorch from
# conda-forge (10 GB) into BUILD_FOLDER/torch, with micromamba. No GPU is needed.
#
# usage: tests/programs/torch_suite.sh [BUILD_FOLDER [PATTERN]]
# SKEW_TORCH names an environment to use instead. PATTERN picks rows, as for grep -E.
set -euo pipefail
cd "$(dirname "$0")/../.."
build=$(realpath -m "${1:-build}")
torch=${SKEW_TORCH:-$build/torch}

[[ -x $build/skew ]] || tools/setup.sh "$build"
if [[ ! -x $torch/bin/torchrun ]]; then
    CONDA_OVERRIDE_CUDA=12.9 micromamba create --yes --quiet --prefix "$torch" --channel conda-forge \
        'pytorch=2.10.0=cuda129*' numpy cuda-cudart-dev
fi
export PATH=$torch/bin:$PATH OMP_NUM_THREADS=1
traces=$build/torch-traces
mkdir -p "$traces"
cd tests/programs

# Prints the verdict, or for a faulty program the kind of its first finding. `race` covers lifetime faults.
verdict_of() {
    python -c '
import json, sys
report = json.load(sys.stdin)
kind = report["findings"][0]["kind"] if report["findings"] else report["verdict"]
print("race" if kind.startswith("use-") else kind)' 2>/dev/null || echo "no report"
}

failures=0
while IFS=$'\t' read -r program processes argument expected _; do
    command=(python "$program")
    ((processes == 1)) || command=(torchrun --nproc-per-node "$processes" --master-addr 127.0.0.1 \
        --master-port $((20000 + RANDOM % 10000)) "$program")
    [[ $argument == - ]] || command+=("$argument")
    stem=$traces/$(basename "$program" .py).${argument/#-/run}
    found=$({ "$build/skew" record -o "$stem.jsonl" --check --json -- "${command[@]}" 2>"$stem.log" </dev/null || true; } | verdict_of)
    if [[ $found == "$expected" ]]; then
        echo "ok      $program $argument: $found"
    else
        echo "FAILED  $program $argument: $found, not $expected; see $stem.log"
        failures=$((failures + 1))
    fi
done < <(grep '^torch' expected.tsv | grep -E "${2:-.}")

# A recording is a trace like any other: FSDP2 must take longer over slower links.
if [[ -f $traces/fsdp2_transformer.run.jsonl ]]; then
    "$build/skew" sweep "$traces/fsdp2_transformer.run.jsonl" --vary nvlink.gb_per_s=1,450 --csv | python -c '
import csv, sys
slow, fast = (float(row["time_us"]) for row in csv.DictReader(sys.stdin))
print("ok     " if slow > fast else "FAILED ", f"FSDP2 takes {slow:.0f} us at 1 GB/s, and {fast:.0f} us at 450")
sys.exit(slow <= fast)' || failures=$((failures + 1))
fi
exit $((failures > 0))
