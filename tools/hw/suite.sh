#!/usr/bin/env bash
# The hardware suite: runs traces on the devices, forces a witness for each race, and writes one report. It needs only
# bash, sed, grep and coreutils, and starts nothing new after SUITE_SECONDS (270), so the traces that matter most go first.
#
# usage: tools/hw/suite.sh REPORT [TRACE...]
# exit status: 0 all agree, 1 a disagreement or a failure, 2 bad usage, 3 no device
set -uo pipefail
here=$(cd "$(dirname "$0")" && pwd)
if [ -x "$here/skew" ]; then # in a pack
    skew=$here/skew cases=$here/cases
else
    skew=${SKEW:-$here/../../build/skew} cases=$here/../../tests/data/cases
fi
if [ $# -lt 1 ] || [[ $1 == -* ]]; then
    echo "usage: $0 REPORT [TRACE...]" >&2
    exit 2
fi
report=$1
shift
limit=${SUITE_SECONDS:-270}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [ -d "$report" ] || [ ! -w "$(dirname "$report")" ]; then
    echo "$0: cannot write $report; name a file in a folder that can be written" >&2
    exit 2
fi
touch "$work/rows" "$work/details"
runs=0 faults=0 witnesses=0 reproduced=0 skipped=0

row() {
    printf '%-56s %-9s %s\n' "$@" | tee -a "$work/rows" >&2
}

# try LABEL TRACE [OPTION...]: one `skew hw` and its comparison. The result is left in $work/result.json.
try() {
    local label=$1 trace=$2 verdict=agree status=0
    shift 2
    rm -f "$work/result.json"
    if [ "$SECONDS" -ge "$limit" ]; then
        skipped=$((skipped + 1))
        row "$label" skipped "out of time"
        return 1
    fi
    timeout -k 5 $((limit + 20 - SECONDS)) "$skew" hw "$trace" -o "$work/result.json" "$@" >"$work/said" 2>&1 || status=$?
    if [ "$status" = 3 ]; then
        cat "$work/said" >&2
        exit 3
    elif [ "$status" -gt 1 ] || [ ! -f "$work/result.json" ]; then
        verdict=FAILED
        echo "exit status $status" >>"$work/said"
    elif ! "$skew" compare "$trace" "$work/result.json" >"$work/said" 2>&1; then
        verdict=DISAGREE
    fi
    runs=$((runs + 1))
    [ "$verdict" = agree ] || faults=$((faults + 1))
    [ -s "$work/machine" ] || [ "$verdict" = FAILED ] || grep -E '^synthetic result|^virtual|^[0-9]+ ranks? on ' "$work/said" >"$work/machine"
    row "$label" "$verdict" "$(sed -n 's/^hardware: //p' "$work/said")"
    { printf '\n== %s\n' "$label" && cat "$work/said"; } >>"$work/details"
    [ "$verdict" = agree ]
}

# A trace with a race runs with its witness. One that can hang does not run.
try_case() {
    local trace=$1 label
    label=$(basename "$trace" .jsonl)
    rm -f "$work/witness.json"
    "$skew" explore "$trace" --runs 1 --witness "$work/witness.json" >"$work/explored" 2>&1
    if grep -qE '^(deadlock|mismatch):' "$work/explored"; then
        row "$label" - "can hang, so it does not run"
    elif [ ! -f "$work/witness.json" ] || grep -q '^capture:' "$work/explored"; then
        try "$label" "$trace"
    elif try "$label, with its witness" "$trace" --delays "$work/witness.json"; then
        witnesses=$((witnesses + 1))
        grep -qE '^hardware: (wrong: ([0-9]+) of \2 runs|error)' "$work/said" && reproduced=$((reproduced + 1))
    fi
}

# The first result says how many devices there are: it asks for more ranks than a machine has.
try_fitting() {
    local results=() devices=1
    echo '{"skew":1,"ranks":16,"name":"devices"}' >"$work/devices.jsonl"
    try devices "$work/devices.jsonl" --runs 1 && devices=$(sed -n 's/^16 ranks on \([0-9]*\) x .*/\1/p' "$work/said")
    try constants "$here/traces/constants.jsonl" && cp "$work/result.json" "$work/constants.json" &&
        results+=("$work/constants.json")
    [ "$devices" -gt 1 ] && try "links, on $devices devices" "$here/traces/links.jsonl" --gpus "$devices" &&
        cp "$work/result.json" "$work/links.json" && results+=("$work/links.json")
    [ "${#results[@]}" -gt 0 ] || return
    printf '\n== calibration\n' >>"$work/details"
    "$skew" calibrate "${results[@]}" --system "$(sed -n 's/^.\"system\":."\(.*\)",$/\1/p' "${results[0]}")" \
        -o "$work/system.json" >>"$work/details" 2>&1 && cat "$work/system.json" >>"$work/details"
}

if [ $# -gt 0 ]; then
    for trace in "$@"; do try_case "$trace"; done
else
    try_fitting
    for trace in "$here/traces/calls.jsonl" "$cases"/{founding,reports,values,rules}/*.jsonl; do try_case "$trace"; done
    try "the watchdog" "$cases/rules/rank-skips-collective.jsonl" --force --timeout 2
fi

summary="$runs ran in $SECONDS s; $faults disagreed or failed; $skipped skipped for lack of time"
summary+="; $reproduced of $witnesses witnesses went wrong in every run"
{
    echo "The hardware suite of $("$skew" --version), $(date -u +%Y-%m-%d)"
    cat "$work/machine" 2>/dev/null
    printf '%s\n\n' "$summary"
    cat "$work/rows" "$work/details"
} >"$report" || exit 2
echo "$summary. The report is $report"
[ "$faults" = 0 ]
