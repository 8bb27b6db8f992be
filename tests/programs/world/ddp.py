"""DDP, which also sums a statistic. `race` reads that too early, and `skip` leaves it out on the last rank."""

import sys

import torch
import torch.distributed as dist
from job import WIDTH, blocks, start

rank, size, device = start()
model = torch.nn.parallel.DistributedDataParallel(blocks(2, device))
optimizer = torch.optim.AdamW(model.parameters())
for _ in range(3):
    optimizer.zero_grad()
    loss = model(torch.randn(4096, WIDTH, device=device)).square().mean()
    loss.backward()
    if "skip" not in sys.argv or rank != size - 1:
        statistic = loss.detach().clone()
        work = dist.all_reduce(statistic, async_op=True)
        if "race" not in sys.argv:
            work.wait()
        statistic.div_(size)
    optimizer.step()
dist.destroy_process_group()
