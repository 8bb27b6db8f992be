"""suite.py checks that the verdict lists the lines that are marked, and no other."""

import torch
from torch.distributed._functional_collectives import AsyncCollectiveTensor

small, large = torch.randn(8, device="cuda"), torch.randn(4096, 4096, device="cuda")
if small.sum() > 0:
    print(small.nonzero())
loss = (large @ large).square().mean()
print(loss, loss.item())
print(AsyncCollectiveTensor(loss).item())
if loss > 100:  # decides
    print("diverged")
value = loss.item()  # decides
stop = value < 0.01
sizes = large[0, :4].argsort().cpu()
parts = sizes.tolist()  # decides
kept = large[large[:, 0] > 0]  # decides
torch.testing.assert_close(small * 2, small + small)
