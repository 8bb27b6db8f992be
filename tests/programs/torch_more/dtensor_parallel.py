"""Tensor and sequence parallelism with DTensor, inside FSDP2, with clipping, checkpointing and object collectives."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.utils.checkpoint import checkpoint

mesh = init_device_mesh("cuda", (2, 2), mesh_dim_names=("dp", "tp"))
rank = dist.get_rank()

names = [None] * 4
dist.all_gather_object(names, "rank" * (rank + 1))
assert names == ["rank" * (i + 1) for i in range(4)], names
settings = [{"steps": 2} if rank == 0 else None]
dist.broadcast_object_list(settings)

model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256)).cuda()
parallelize_module(model, mesh["tp"], {"0": ColwiseParallel(), "2": RowwiseParallel()})
fully_shard(model, mesh=mesh["dp"])
optimizer = torch.optim.AdamW(model.parameters(), foreach=True)
for _ in range(settings[0]["steps"]):
    checkpoint(model, torch.randn(32, 256, device="cuda"), use_reentrant=False).sum().backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
    optimizer.zero_grad()

table = distribute_tensor(torch.randn(64, 64), mesh["tp"], [Shard(0)])
print(table.redistribute(placements=[Shard(1)]).redistribute(placements=[Replicate()]).to_local().sum().item())
dist.barrier()
dist.destroy_process_group()
