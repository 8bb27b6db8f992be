#!/usr/bin/env python3
"""Times PyTorch's ops in many shapes on this machine's GPU, and writes a table for `skew calibrate`.

Each case runs once to warm up and three times under the profiler, on random data. Its time is the sum of the median
run's kernels. Cases that the card cannot run, or that do not fit its memory, are counted and left out.
"""

from __future__ import annotations

import argparse
import bisect
import collections
import functools
import importlib
import json
import math
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Facts = dict[str, Any]
Cases = Iterator[tuple[Facts, Callable[[], Any]]]

REPEATS, CASES_PER_PROFILE = 3, 400
DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "tf32": "float32", "fp8": "float8_e4m3fn"}
WIDTHS = [64, 128, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 5120, 7168, 8192, 11008, 14336, 28672, 50304, 128256]
# Sides and channels.
IMAGES = [(224, 3), (112, 32), (112, 128), (56, 64), (56, 256), (28, 128), (28, 512), (14, 256), (14, 1024), (7, 2048)]

torch: Any = None
draw = random.Random(1)


def tensor(dtype: str, *shape: int) -> Any:
    return torch.randn(*shape, device="cuda", dtype=torch.float16).to(getattr(torch, DTYPES[dtype]))


def spread(low: float, high: float, step: int = 1) -> int:
    """Evenly on a logarithmic scale."""
    return max(step, round(math.exp(draw.uniform(math.log(low), math.log(high))) / step) * step)


def token_count() -> int:
    return int(draw.choice([2 ** draw.randint(0, 16), 2 ** draw.randint(9, 16), spread(64, 65536, 64)]))


def both_ways(facts: Facts, forward: Callable[[], Any], inputs: list[Any]) -> Cases:
    for operand in inputs:
        operand.requires_grad_()
    yield facts, forward
    result = forward()
    backward = functools.partial(torch.autograd.grad, result, inputs, torch.randn_like(result), retain_graph=True)
    yield {**facts, "op": facts["op"] + "_backward"}, backward


def matmul() -> Cases:
    dtype = draw.choices(list(DTYPES), [55, 15, 10, 10, 10])[0]
    tokens, a, b, batch = token_count(), draw.choice(WIDTHS), draw.choice(WIDTHS), 1
    a = spread(3, 60000) if draw.random() < 0.08 else a
    layout = draw.choice(["nt", "nt", "nn", "tn"])
    m, n, k = {"nt": (tokens, a, b), "nn": (tokens, b, a), "tn": (a, b, tokens)}[layout]
    if dtype == "fp8":
        layout, (m, n, k) = "nt", (math.ceil(size / 16) * 16 for size in (m, n, k))
    elif draw.random() < 0.15:
        batch, length, head = spread(2, 1024), 2 ** draw.randint(6, 12), draw.choice([64, 128])
        m, n, k = draw.choice([(length, length, head), (length, head, length), (1, length, head)])
    if 2 * batch * m * n * k > (3e11 if dtype == "fp32" else 3e12) or batch * (m * k + n * k + m * n) > 1e9:
        return
    lead = (batch,) * (batch > 1)
    left = tensor(dtype, *lead, m, k) if layout[0] == "n" else tensor(dtype, *lead, k, m).mT
    right = tensor(dtype, *lead, k, n) if layout[1] == "n" else tensor(dtype, *lead, n, k).mT
    torch.backends.cuda.matmul.allow_tf32 = dtype == "tf32"
    facts = {"op": "bmm" if lead else "mm", "dtype": dtype, "batch": batch, "m": m, "n": n, "k": k, "layout": layout}
    if dtype == "fp8":
        one = torch.ones((), device="cuda")
        yield {**facts, "op": "scaled_mm"}, lambda: torch._scaled_mm(left, right, one, one, out_dtype=torch.bfloat16)
    else:
        yield facts, lambda: left @ right


def grouped() -> Cases:
    groups, rows, n, k = 2 ** draw.randint(1, 7), spread(16, 8192, 16), *draw.choices(WIDTHS[4:12], k=2)
    if 2 * groups * rows * n * k > 3e12 or groups * n * k > 1e9:
        return
    left, right = tensor("bf16", groups * rows, k), tensor("bf16", groups, n, k)
    ends = torch.arange(1, groups + 1, device="cuda", dtype=torch.int32) * rows
    facts = {"op": "grouped_mm", "dtype": "bf16", "groups": groups, "m_each": rows, "n": n, "k": k}
    yield from both_ways(facts, lambda: torch._grouped_mm(left, right.mT, offs=ends), [left, right])


def attention() -> Cases:
    backend = draw.choice(["cudnn", "flash", "efficient"])
    dtype = draw.choice(["bf16", "fp16", "fp32" if backend == "efficient" else "bf16"])
    batch, heads, head = spread(1, 128), draw.choice([8, 12, 16, 32, 64]), draw.choice([64, 64, 128, 128, 96, 256])
    kv_heads = heads if backend == "efficient" else heads // draw.choice([1, 4])
    keys = draw.choice([2 ** draw.randint(6, 14), spread(50, 8192)])
    queries = 1 if draw.random() < 0.15 else keys
    causal, dropout = queries > 1 and draw.random() < 0.65, 0.1 if queries > 1 and draw.random() < 0.15 else 0.0
    if 4 * batch * heads * queries * keys * head > (3e11 if dtype == "fp32" else 3e12):
        return
    sizes = ((queries, heads), (keys, kv_heads), (keys, kv_heads))
    inputs = [tensor(dtype, batch, length, count, head).transpose(1, 2) for length, count in sizes]
    choice = importlib.import_module("torch.nn.attention")

    def run() -> Any:
        with choice.sdpa_kernel(getattr(choice.SDPBackend, f"{backend.upper()}_ATTENTION")):
            options = {"is_causal": causal, "dropout_p": dropout, "enable_gqa": kv_heads != heads}
            return torch.nn.functional.scaled_dot_product_attention(*inputs, **options)

    facts: Facts = {"op": "attention", "backend": backend, "dtype": dtype, "batch": batch, "heads": heads, "head": head}
    facts |= {"kv_heads": kv_heads, "queries": queries, "keys": keys, "causal": causal, "dropout": dropout}
    yield from both_ways(facts, run, inputs) if queries > 1 else [(facts, run)]


def images() -> Cases:
    dtype, last = draw.choice([("bf16", True), ("bf16", True), ("fp16", False), ("tf32", False), ("tf32", True)])
    (side, channels), batch = draw.choice(IMAGES), 2 ** draw.randint(2, 8)
    window, stride = draw.choice([1, 1, 3, 3, 3, 7]), draw.choice([1, 1, 1, 2])
    groups = channels if window > 1 and channels > 3 and draw.random() < 0.3 else 1
    filters = channels if groups > 1 else 64 if channels == 3 else int(channels * draw.choice([0.25, 1, 1, 2, 4]))
    pixels = batch * side * side
    if 2 * pixels * channels * filters * window**2 / groups > 1e12 or pixels * max(channels, filters) > 3e8:
        return
    layout, functions = torch.channels_last if last else torch.contiguous_format, torch.nn.functional
    shapes = ((batch, channels, side, side), (filters, channels // groups, window, window))
    x, weight = (tensor(dtype, *shape).contiguous(memory_format=layout) for shape in shapes)
    facts: Facts = {"dtype": dtype, "channels_last": last, "batch": batch, "side": side}
    sizes = {"inputs": channels, "outputs": filters, "window": window, "stride": stride, "groups": groups}
    convolve = functools.partial(functions.conv2d, x, weight, None, stride, window // 2, 1, groups)
    yield from both_ways({"op": "conv2d", **facts, **sizes}, convolve, [x, weight])
    facts |= {"dtype": dtype.replace("tf32", "fp32"), "channels": channels}
    norm = torch.nn.BatchNorm2d(channels, device="cuda")
    yield from both_ways({"op": "batch_norm", **facts}, lambda: norm(x), [x, *norm.parameters()])
    yield from both_ways({"op": "max_pool_3x3_stride_2", **facts}, lambda: functions.max_pool2d(x, 3, 2, 1), [x])


def rowwise() -> Cases:
    dtype, rows, columns = draw.choice(["bf16", "fp16", "fp32"]), token_count(), draw.choice(WIDTHS)
    if rows * columns > 4e8:
        return
    x, y, weight, bias = (tensor(dtype, *shape) for shape in ((rows, columns), (rows, columns), [columns], [columns]))
    picks, labels = (torch.randint(most, (rows,), device="cuda") for most in (rows, columns))
    functions, z = torch.nn.functional, x.detach()
    plain: dict[str, Callable[[], Any]] = {
        "add": lambda: x + y,
        "scale": lambda: x * 0.5,
        "add_row": lambda: x + y[0],
        "cast": lambda: x.to(torch.float16 if dtype == "fp32" else torch.float32),
        "transpose": lambda: x.t().contiguous(),
        "cat_columns": lambda: torch.cat([x, y], 1),
        "sum": x.sum,
        "mean_of_rows": lambda: x.mean(1),
        "sum_of_columns": lambda: x.sum(0),
        "argmax": lambda: x.argmax(1),
        "random": y.normal_,
        "cumsum": lambda: x.cumsum(1),
        "topk": lambda: x.topk(8),
        "index_add": lambda: y.index_add_(0, picks, x),
    }
    paired: dict[str, tuple[Callable[[], Any], list[Any]]] = {
        "gelu": (lambda: functions.gelu(z), [z]),
        "dropout": (lambda: functions.dropout(z, 0.1), [z]),
        "log_softmax": (lambda: z.log_softmax(1), [z]),
        "nll_loss": (lambda: functions.nll_loss(z, labels), [z]),
        "layer_norm": (lambda: functions.layer_norm(z, (columns,), weight, bias), [z, weight, bias]),
        "rms_norm": (lambda: torch.rms_norm(z, (columns,), weight), [z, weight]),
        "embedding": (lambda: functions.embedding(picks, z), [z]),
    }
    for op in draw.sample([*plain, *paired], 8):
        facts = {"op": op, "dtype": dtype, "rows": rows, "columns": columns}
        yield from [(facts, plain[op])] if op in plain else both_ways(facts, *paired[op])


def optimizers() -> Cases:
    dtype, count, size = draw.choice(["bf16", "fp32"]), spread(1, 300), spread(1024, 1e8, 256)
    if count * size > 3e8:
        return
    weights = [tensor(dtype, size).requires_grad_() for _ in range(count)]
    for weight in weights:
        weight.grad = torch.randn_like(weight)
    for kind in ("fused", "foreach"):
        facts = {"op": f"adamw_{kind}", "dtype": dtype, "tensors": count, "elements": size}
        yield facts, torch.optim.AdamW(weights, **{kind: True}).step


# With each one's share of the time.
FAMILIES = {matmul: 0.25, grouped: 0.05, attention: 0.25, images: 0.2, rowwise: 0.2, optimizers: 0.05}


def host_row() -> Facts:
    """It must come before any profile, which slows a process's launches ever after."""
    x, blocks = tensor("fp16", 64, 64), []
    for _ in range(30):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(50):
            _ = x + x
        blocks.append((time.perf_counter() - start) / 50 * 1e6)
    return {"op": "eager_op_on_host", "us": round(statistics.median(blocks), 2)}


def marked_times(events: list[dict[str, Any]]) -> dict[int, float]:
    """By the number in a "case N" annotation: the median, over its runs, of the time of the work launched in it."""
    marks = [event for event in events if event.get("cat") == "user_annotation" and event["name"].startswith("case ")]
    marks.sort(key=lambda mark: float(mark["ts"]))
    starts, sums = [mark["ts"] for mark in marks], [0.0] * len(marks)
    calls = {e["args"]["correlation"]: e["ts"] for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")}
    for event in events:
        if event.get("cat") in ("kernel", "gpu_memcpy", "gpu_memset") and event["args"].get("correlation") in calls:
            called = calls[event["args"]["correlation"]]
            if (index := bisect.bisect(starts, called) - 1) >= 0 and called <= starts[index] + marks[index]["dur"]:
                sums[index] += event["dur"]
    runs = collections.defaultdict(list)
    for mark, us in zip(marks, sums):
        runs[int(mark["name"].split()[1])].append(us)
    return {case: round(statistics.median(times), 2) for case, times in runs.items() if statistics.median(times) > 0}


def profile_cases(family: Callable[[], Cases], until: float, refusals: collections.Counter[str]) -> list[Facts]:
    cases: list[Facts] = []
    with torch.profiler.profile() as profiler:
        while time.monotonic() < until and len(cases) < CASES_PER_PROFILE:
            try:
                for facts, run in family():
                    run()
                    cases.append(facts)
                    for _ in range(REPEATS):
                        with torch.profiler.record_function(f"case {len(cases) - 1}"):
                            run()
                    torch.cuda.synchronize()
            except (RuntimeError, AttributeError) as error:  # of an old card, or of an old PyTorch
                refusals[str(error).partition("\n")[0][:40]] += 1
    with tempfile.TemporaryDirectory() as folder:
        profiler.export_chrome_trace(f"{folder}/profile.json")
        times = marked_times(json.loads(Path(folder, "profile.json").read_text())["traceEvents"])
    return [{**cases[case], "us": us} for case, us in times.items()]


def main() -> None:
    global torch
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="the file to write, such as ops.jsonl")
    parser.add_argument("--seconds", type=float, default=300, help="about how long to measure (default 300)")
    options = parser.parse_args()
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        parser.error(f"{error}; run this with a Python that has PyTorch")
    if not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU; run this on the machine to be measured, with a CUDA build")
    try:
        table = options.table.open("w")
    except OSError as error:
        parser.error(f"{options.table} cannot be written: {error.strerror}")
    count = 0
    with table:
        header = {"skew_op_times": 1, "gpu": torch.cuda.get_device_name(), "torch": torch.__version__}
        table.writelines(json.dumps(row) + "\n" for row in (header, host_row()))
        for family, share in FAMILIES.items():
            rows, until = [], time.monotonic() + share * options.seconds
            refusals: collections.Counter[str] = collections.Counter()
            while time.monotonic() < until:
                rows += profile_cases(family, until, refusals)
            table.writelines(json.dumps(row) + "\n" for row in rows)
            table.flush()
            torch.cuda.empty_cache()
            count += len(rows)
            reasons = "".join(f"; {number} left out: {reason}" for reason, number in refusals.most_common())
            print(f"{family.__name__}: {len(rows)} cases{reasons}", file=sys.stderr)
    if not count:
        sys.exit("the profiler saw no kernel; check that CUPTI is installed, and that no other profiler is running")


if __name__ == "__main__":
    main()
