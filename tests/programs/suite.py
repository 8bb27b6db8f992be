"""Records the PyTorch rows of expected.tsv with this Python's PyTorch. See torch_suite.sh.

usage: suite.py BUILD_FOLDER PATTERN
"""

import csv
import json
import operator
import os
import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD, PATTERN = Path(sys.argv[1]), sys.argv[2]
RELEASE = tuple(map(int, version("torch").split(".")[:2]))
TRACES = BUILD / "torch-traces" / version("torch")


def expected_of(row):
    """`other_releases` has entries such as `<=2.7:clean`, separated by spaces."""
    for comparison, major, minor, verdict in re.findall(r"([<>]=)(\d+)\.(\d+):(\S+)", row["other_releases"] or ""):
        if {"<=": operator.le, ">=": operator.ge}[comparison](RELEASE, (int(major), int(minor))):
            return verdict
    return row["verdict"]


def verdict_of(output):
    """For a faulty program, it is the kind of the first finding. `race` covers lifetime faults."""
    if not output:
        return "no report"
    report = json.loads(output)
    kind = report["findings"][0]["kind"] if report["findings"] else report["verdict"]
    return "race" if kind.startswith("use-") else kind


def launcher(processes):
    if processes == "1":
        return ["python"]
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = str(unused.getsockname()[1])
    return ["torchrun", "--nproc-per-node", processes, "--master-addr", "127.0.0.1", "--master-port", port]


def record(row):
    arguments = [] if row["argument"] == "-" else row["argument"].split()
    stem = TRACES / ".".join([Path(row["program"]).stem, *(arguments or ["run"])])
    command = [BUILD / "skew", "record", "-o", f"{stem}.jsonl", "--check", "--json", "--"]
    command += [*launcher(row["processes"]), row["program"], *arguments]
    done = subprocess.run(command, cwd=HERE, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    Path(f"{stem}.log").write_text(done.stderr)
    found, expected = verdict_of(done.stdout), expected_of(row)
    right = found in expected.split("|")
    remark = "" if right else f", not {expected}; see {stem}.log"
    print("ok     " if right else "FAILED ", f"{row['program']} {row['argument']}: {found}{remark}", flush=True)
    return right


def slow_links_take_longer(trace):
    """A recording is a trace like any other."""
    table = subprocess.check_output(
        [BUILD / "skew", "sweep", trace, "--vary", "nvlink.gb_per_s=1,450", "--csv"], text=True
    )
    slow, fast = (float(row["time_us"]) for row in csv.DictReader(table.splitlines()))
    print("ok     " if slow > fast else "FAILED ", f"FSDP2 takes {slow:.0f} us at 1 GB/s, and {fast:.0f} us at 450")
    return slow > fast


def shapes_are_kept(trace):
    attention = {"batch": 2, "heads": 8, "kv_heads": 2, "queries": 256, "keys": 256, "head": 64, "causal": True}
    wanted = [
        {"kind": "matmul", "m": 48, "n": 256, "k": 128, "layout": "nt"},
        {"kind": "matmul", "m": 48, "n": 128, "k": 256, "layout": "nn"},
        {"kind": "matmul", "m": 8, "n": 16, "k": 32, "batch": 1},
        {"kind": "matmul", "m": 8, "n": 16, "k": 32, "batch": 3},
        {"kind": "attention", **attention, "backend": "flash", "backward": False},
        {"kind": "attention", **attention, "backend": "flash", "backward": True},
    ]
    defaults = {"layout": "nt", "batch": 1, "backward": False}
    shapes = [defaults | json.loads(line).get("shape", {}) for line in trace.read_text().splitlines()]
    missing = [shape for shape in wanted if not any(shape.items() <= found.items() for found in shapes)]
    print(f"FAILED  {trace} lacks {missing}" if missing else "ok      matmuls and attention have their shapes")
    return not missing


def main():
    os.environ["OMP_NUM_THREADS"] = "1"
    TRACES.mkdir(parents=True, exist_ok=True)
    table = csv.DictReader((HERE / "expected.tsv").read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    rows = [
        row
        for row in table
        if row["program"].endswith(".py") and re.search(PATTERN, f"{row['program']} {row['argument']}")
    ]
    if not rows:
        sys.exit(f"no row of expected.tsv matches `{PATTERN}`")
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(record, rows))
    further = {"fsdp2_transformer": slow_links_take_longer, "shapes": shapes_are_kept}
    for name in further.keys() & {Path(row["program"]).stem for row in rows}:
        results.append(further[name](TRACES / f"{name}.run.jsonl"))
    sys.exit(not all(results))


main()
