"""`gen:llama-3d` agrees with the recordings of torchtitan and Megatron that suite.py has made of the same jobs.

usage: generator_suite.py BUILD_FOLDER PATTERN
"""

import json
import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

BUILD, PATTERN = Path(sys.argv[1]), sys.argv[2]
# A recording's name, and the keys that describe its job.
JOBS = {
    "torchtitan_layers.run.torchtitan.world2": (
        "model=llama-3.1-8b layers=4 seq=4096 tp=1 pp=1 batch=2 shard=weights recompute=per-op attention=cudnn"
    ),
    "megatron_layers.run.megatron.world4": (
        "model=gpt3-175b layers=4 hidden=4096 heads=32 kv_heads=32 ffn=16384 vocab=51200 seq=2048 tp=2 pp=1 batch=2 "
        "attention=plain sequence_parallel=false overlap=false"
    ),
}
# How far the generator may be from the recording. This Megatron lacks Transformer Engine and Apex, and falls back on
# kernels that no stack of the generator has, so its time is only shown.
TOLERANCES = {"FLOPs": 0.01, "memory": 0.05, "time": 0.2}
# The generator's memory holds CUDA's context and NCCL's buffers, which PyTorch's allocator does not see.
CONTEXT_BYTES, COMMUNICATOR_BYTES = 1.5 * 2**30, 0.45 * 2**30


def skew(*arguments):
    return subprocess.check_output([BUILD / "skew", *arguments], text=True)


def matmuls_of(trace):
    """A transposed product is the same work."""
    shapes = (json.loads(line).get("shape", {}) for line in trace.splitlines())
    return {
        (one.get("batch", 1), *sorted(one[side] for side in "mnk")) for one in shapes if one.get("kind") == "matmul"
    }


def reserved_bytes(trace):
    """The most that PyTorch's allocator held on the first GPU."""
    held, most = {}, 0
    for op in map(json.loads, trace.splitlines()):
        if op.get("rank", 0) == 0 and op.get("op") in ("alloc", "free") and "space" not in op:
            held[op["buf"]] = op.get("bytes", 0)
            most = max(most, sum(held.values()))
    return most


def agrees(trace, keys):
    text = trace.read_text()
    recorded = json.loads(skew("run", "--json", trace))
    options = [f"--gpus={recorded['gpus']}", *(f"--set=work.{key}" for key in keys.split())]
    generated = json.loads(skew("run", "--json", "gen:llama-3d", *options))
    outside = CONTEXT_BYTES + COMMUNICATOR_BYTES * (3 if "tp=2" in keys else 1)
    errors = {
        "FLOPs": generated["ranks"][0]["flops"] / recorded["step"]["flops"] - 1,
        "time": generated["time_us"] / recorded["step_us"] - 1,
        "memory": generated["hbm_bytes"] / (reserved_bytes(text) + outside) - 1,
    }
    others = matmuls_of(text) ^ matmuls_of(skew("gen", "llama-3d", *options, "-o", "-"))
    judged = TOLERANCES.keys() - ({"time"} if "megatron" in trace.name else set())
    right = not others and all(abs(errors[name]) <= TOLERANCES[name] for name in judged)
    figures = ", ".join(f"{name} {error:+.1%}" for name, error in errors.items())
    print("ok     " if right else "FAILED ", f"the generator against {trace.stem}: {figures}", *sorted(others))
    return right


def main():
    traces = {BUILD / "torch-traces" / version("torch") / f"{name}.jsonl": keys for name, keys in JOBS.items()}
    picked = [trace for trace in traces if re.search(PATTERN, trace.name.replace(".", ".py ", 1))]
    sys.exit(sum(not agrees(trace, traces[trace]) for trace in picked))


main()
