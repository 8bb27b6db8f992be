"""Records a small PyTorch job, and checks its FLOPs, steps and memory against sums made by hand.

It is skipped unless SKEW_TORCH names an environment with PyTorch for CUDA.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

JOB = """
import torch
from torch import nn

class Call(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function

def new(*shape):
    return torch.empty(shape, device="cuda", dtype=torch.bfloat16)

q, k, x, w, experts, held = new(2, 8, 512, 64), new(2, 2, 512, 64), new(1024, 256), new(256, 256), new(4, 256, 128), new(2**30)
ends = torch.arange(1, 5, device="cuda", dtype=torch.int32) * 256
recurrent = nn.LSTM(256, 128, device="cuda")
model = nn.Sequential()
model.attend = Call(lambda _: nn.functional.scaled_dot_product_attention(q, k, k, is_causal=True, enable_gqa=True))
model.add = Call(lambda _: new(1024, 256).addmm_(x, w))
model.route = Call(lambda _: torch._grouped_mm(x, experts, offs=ends))
model.recur = Call(lambda _: recurrent(x.float().view(16, 64, 256)))
with torch.no_grad():
    for _ in range(4):
        model(None)
torch.cuda.synchronize()
"""


def record_and_run() -> dict[str, Any]:
    skew, python = Path(sys.argv[1], "skew"), Path(os.environ["SKEW_TORCH"], "bin/python")
    with tempfile.TemporaryDirectory() as folder:
        job, trace = Path(folder, "job.py"), Path(folder, "job.jsonl")
        job.write_text(JOB)
        subprocess.run([skew, "record", "-o", trace, "--gpus", "1", "--", python, job], check=True)
        return dict(json.loads(subprocess.check_output([skew, "run", trace, "--json"])))


class RecordedJob(unittest.TestCase):
    def test_flops_steps_and_memory(self) -> None:
        result = record_and_run()
        flops = {module["name"].split()[0]: module["flops"] for module in result["step"]["modules"] if module["flops"]}
        expected = {
            "Sequential.attend": 2 * 8 * (512 * 513 // 2) * 4 * 64,
            "Sequential.add": 2 * 1024 * 256 * 256,
            "Sequential.route": 2 * 1024 * 256 * 128,
            "Sequential.recur": 2 * 1024 * 4 * 128 * (256 + 128),
        }
        self.assertEqual(flops, expected)
        self.assertEqual((result["step"]["count"], result["step"]["bound"]), (4, "host"))
        self.assertIn("_cudnn_rnn", [op["name"] for op in result["accuracy"]["unmodelled"]["ops"]])
        self.assertAlmostEqual(result["allocated_bytes"] / 2**31, 1, delta=0.05)
        self.assertEqual(result["memory"]["holders"][0]["bytes"] // 2**31, 1)


if __name__ == "__main__":
    if "SKEW_TORCH" in os.environ:
        unittest.main(argv=sys.argv[:1])
    print("ok 1 recorded_job_test # SKIP needs SKEW_TORCH")
