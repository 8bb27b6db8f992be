"""FSDP2 over pairs of GPUs that split each block's matmuls."""

import torch
import torch.distributed as dist
from job import WIDTH, blocks, start
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

rank, size, device = start()
mesh = init_device_mesh("cuda", (size // 2, 2), mesh_dim_names=("dp", "tp"))
model = blocks(2, device)
for block in model:
    parallelize_module(block, mesh["tp"], {"up": ColwiseParallel(), "down": RowwiseParallel()})
    fully_shard(block, mesh=mesh["dp"])
fully_shard(model, mesh=mesh["dp"])
optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
for _ in range(3):
    optimizer.zero_grad()
    model(torch.randn(4096, WIDTH, device=device)).square().mean().backward()
    optimizer.step()
dist.destroy_process_group()
