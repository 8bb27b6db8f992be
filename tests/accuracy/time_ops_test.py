"""The part of time_ops.py that needs no GPU: which kernels of a profile belong to which case."""

import sys
import unittest
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tools/accuracy"))
import time_ops


def launch(at: int, us: float) -> list[dict[str, Any]]:
    """The kernel runs long after its call."""
    call = {"cat": "cuda_runtime", "ts": at, "args": {"correlation": at}}
    return [call, {"cat": "kernel", "ts": 9000 + at, "dur": us, "args": {"correlation": at}}]


def mark(case: int, at: int) -> dict[str, Any]:
    return {"cat": "user_annotation", "name": f"case {case}", "ts": at, "dur": 10}


class MarkedTimes(unittest.TestCase):
    def test_a_case_takes_the_median_of_its_runs(self) -> None:
        warm_ups = [*launch(1, 500), *launch(315, 500)]
        runs = [*launch(101, 90), *launch(201, 3), *launch(202, 4), *launch(301, 5)]
        marks = [mark(0, 300), mark(0, 100), mark(0, 200), mark(1, 400)]
        self.assertEqual(time_ops.marked_times([*warm_ups, *runs, *marks]), {0: 7})


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
