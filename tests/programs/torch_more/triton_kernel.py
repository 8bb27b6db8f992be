"""Two streams run a hand-written Triton kernel. They share its input, and one writes columns that the other does too."""

import sys

import torch
import triton
import triton.language as tl

fixed = {"broken": False, "fixed": True}[sys.argv[1]]


@triton.jit
def double_rows(source, target, rows, stride, WIDTH: tl.constexpr):
    reading, writing = source + tl.arange(0, WIDTH), target + tl.arange(0, WIDTH)
    for _ in range(rows):
        tl.store(writing, 2 * tl.load(reading))
        reading += WIDTH
        writing += stride


source = torch.randn(128, 64, device="cuda")
target = torch.empty(128, 128, device="cuda")
torch.cuda.synchronize()
for first in (0, 64 if fixed else 48):
    with torch.cuda.stream(torch.cuda.Stream()):
        double_rows[(1,)](source, target[:, first : first + 64], 128, 128, WIDTH=64)
torch.cuda.synchronize()
