"""unsafe_free_not_reused.py with a torch.Stream, which is made and entered past the hooks for torch.cuda.Stream."""

import sys

import torch

fixed = {"broken": False, "fixed": True}[sys.argv[1]]

side = torch.Stream()
weight, spare, x = (torch.randn(rows, 4096, device="cuda") for rows in (4096, 3072, 4096))
del spare

side.wait_stream(torch.accelerator.current_stream())
with side:
    out = x @ weight
if fixed:
    x.record_stream(side)
del x

scratch = torch.zeros(3072, 4096, device="cuda")
torch.cuda.synchronize()
