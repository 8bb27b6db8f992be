"""The program of docs/tutorial.md: data-parallel training that uploads each batch on a side stream. It has one bug."""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
layers = [torch.nn.Linear(4096, 4096, device="cuda", dtype=torch.bfloat16) for _ in range(8)]
model = DistributedDataParallel(torch.nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

samples = torch.zeros(4096, 4096, dtype=torch.bfloat16).pin_memory()
batch = torch.empty_like(samples, device="cuda")
upload = torch.cuda.Stream()

for _ in range(4):
    upload.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(upload):
        batch.copy_(samples, non_blocking=True)
    loss = model(batch).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

torch.cuda.synchronize()
dist.destroy_process_group()
