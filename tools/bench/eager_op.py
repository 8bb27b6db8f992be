"""Times eager PyTorch ops under `skew record`, against the same ops under FakeTensorMode in a process of its own.

usage: python tools/bench/eager_op.py SKEW

Run it with a Python that has a CUDA build of PyTorch. Times are the calling thread's CPU time, the best of five rounds.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from typing import Any

CALLS, ROUNDS = 300, 5


def measure(fake: bool) -> dict[str, float]:
    """Microseconds for each op. The small ones are computed under `skew record`, and the large ones made up."""
    torch: Any = importlib.import_module("torch")
    mode = importlib.import_module("torch._subclasses").FakeTensorMode() if fake else contextlib.nullcontext()
    with mode:
        small, large = (torch.randn(side, side, device="cuda") for side in (16, 4096))
        ops: dict[str, Callable[[], Any]] = {
            "add, 16 x 16": lambda: small + small,
            "add, 4096 x 4096": lambda: large + large,
            "mm, 16 x 16": lambda: small @ small,
            "mm, 4096 x 4096": lambda: large @ large,
            "view": lambda: large.view(-1),
        }
        return {
            name: min(timeit.repeat(op, timer=time.thread_time, number=CALLS, repeat=ROUNDS)) / CALLS * 1e6
            for name, op in ops.items()
        }


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if sys.argv[1] in ("--fake", "--recorded"):
        print(json.dumps(measure(sys.argv[1] == "--fake")))
        return
    with tempfile.TemporaryDirectory() as folder:
        record = [sys.argv[1], "record", "-o", f"{folder}/ops.jsonl", "--"]
        recorded = json.loads(subprocess.check_output([*record, sys.executable, __file__, "--recorded"]))
    fake = json.loads(subprocess.check_output([sys.executable, __file__, "--fake"]))
    print(f"{'op':20}{'record, us':>12}{'fake, us':>12}{'ratio':>8}")
    for name, us in recorded.items():
        print(f"{name:20}{us:12.1f}{fake[name]:12.1f}{us / fake[name]:8.2f}")


main()
