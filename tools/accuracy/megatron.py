#!/usr/bin/env python3
"""Sets `gen:llama-3d` beside table 1 of Narayanan et al. (arXiv 2104.04473), and rewrites it in docs/workloads.md."""

import argparse
import json
import math
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
BEGIN, END = "<!-- megatron.py begins -->", "<!-- megatron.py ends -->"
SEQUENCE, VOCABULARY = 2048, 51200

# Megatron-LM as it was in 2021. The table gives no microbatch size, so that is left at 1.
METHOD = {
    "model": "gpt2",
    "seq": SEQUENCE,
    "vocab": VOCABULARY,
    "dtype": "fp16",
    "recompute": "full",
    "attention": "plain",
    "sequence_parallel": "false",
    "shard_optimizer": "false",
    "overlap": "false",
}


class Row(NamedTuple):
    billions: float
    heads: int
    hidden: int
    layers: int
    tp: int
    pp: int
    gpus: int
    batch: int
    tflops: int


TABLE = [
    Row(1.7, 24, 2304, 24, 1, 1, 32, 512, 137),
    Row(3.6, 32, 3072, 30, 2, 1, 64, 512, 138),
    Row(7.5, 32, 4096, 36, 4, 1, 128, 512, 142),
    Row(18.4, 48, 6144, 40, 8, 1, 256, 1024, 135),
    Row(39.1, 64, 8192, 48, 8, 2, 512, 1536, 138),
    Row(76.1, 80, 10240, 60, 8, 4, 1024, 1792, 140),
    Row(145.6, 96, 12288, 80, 8, 8, 1536, 2304, 148),
    Row(310.1, 128, 16384, 96, 8, 16, 1920, 2160, 155),
    Row(529.6, 128, 20480, 105, 8, 35, 2520, 2520, 163),
    Row(1008, 160, 25600, 128, 8, 64, 3072, 3072, 163),
]


def interleave(row: Row) -> int:
    """The fewest chunks, past one, that divide a stage's layers. The table does not say how many there were."""
    layers = row.layers // row.pp
    return 1 if row.pp == 1 else next(chunks for chunks in range(2, layers + 1) if layers % chunks == 0)


def counted_flops(row: Row) -> float:
    """The paper's count for a step, which has the recomputation and all of the attention scores."""
    extras = SEQUENCE / (6 * row.hidden) + VOCABULARY / (16 * row.layers * row.hidden)
    return 96 * row.batch * SEQUENCE * row.layers * row.hidden**2 * (1 + extras)


def simulate(program: Path, row: Row, replicas: int, microbatches: int, chunks: int) -> tuple[float, float]:
    """A step's microseconds, and the GiB on the fullest GPU."""
    keys: dict[str, object] = {**METHOD, "batch": replicas * microbatches, "interleave": chunks}
    keys |= {"heads": row.heads, "hidden": row.hidden, "layers": row.layers, "tp": row.tp, "pp": row.pp}
    gpus = replicas * row.tp * row.pp
    command = [str(program), "run", "gen:llama-3d", "--system", "a100-sxm", "--gpus", str(gpus), "--json"]
    for key, value in keys.items():
        command += ["--set", f"work.{key}={value}"]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return result["time_us"], result["hbm_bytes"] / 2**30


def predict(program: Path, row: Row, whole: bool) -> tuple[float, float]:
    """TFLOP/s a GPU, and GiB. Replicas meet only after their last microbatch, so one shows what that adds."""
    replicas = row.gpus // row.tp // row.pp
    us, gib = simulate(program, row, replicas if whole else 1, row.batch // replicas, interleave(row))
    if not whole:
        us += simulate(program, row, replicas, 1, 1)[0] - simulate(program, row, 1, 1, 1)[0]
    return counted_flops(row) / row.gpus / us / 1e6, gib


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--skew", type=Path, default=ROOT / "build/skew", help="the program (default: build/skew)")
    parser.add_argument("--rows", type=int, default=len(TABLE), help="print only the first rows, and write nothing")
    parser.add_argument("--whole", action="store_true", help="simulate each step whole: ten times the work")
    options = parser.parse_args()
    if not options.skew.is_file():
        parser.error(f"{options.skew} is missing; build skew, or name it with --skew")
    if options.rows < 1:
        parser.error("--rows must be 1 or more")
    lines = [
        "| parameters | GPUs | TP | PP | interleave | HBM, GiB | published | predicted | error |",
        "| ---: | ---: | ---: | ---: | ---: | ---: | ---: | ---: | ---: |",
    ]
    print("\n".join(lines))
    errors = []
    for row in TABLE[: options.rows]:
        tflops, gib = predict(options.skew, row, options.whole)
        errors.append(100 * (tflops / row.tflops - 1))
        lines.append(
            f"| {row.billions:,}B | {row.gpus:,} | {row.tp} | {row.pp} | {interleave(row)} | {gib:.0f} "
            f"| {row.tflops} | {tflops:.1f} | {errors[-1]:+.1f}% |"
        )
        print(lines[-1], flush=True)
    mean, worst = sum(abs(error) for error in errors) / len(errors), max(errors, key=math.fabs)
    lines += ["", f"The mean error is {mean:.1f}%, and the worst {worst:+.1f}%."]
    print("\n".join(lines[-2:]))
    if options.rows >= len(TABLE):
        page = ROOT / "docs/workloads.md"
        text = page.read_text()
        page.write_text("\n".join([text[: text.index(BEGIN)] + BEGIN, *lines, text[text.index(END) :]]))
    return 0


if __name__ == "__main__":
    sys.exit(main())
