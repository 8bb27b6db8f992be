"""Replicas of a pipeline of four stages, on PyTorch's 1F1B schedule. The third stage is the slowest."""

import torch
import torch.distributed as dist
from job import WIDTH, blocks, start
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

STAGES = 4
rank, size, device = start()
mesh = init_device_mesh("cuda", (STAGES, size // STAGES), mesh_dim_names=("pp", "dp"))
place = mesh["pp"].get_local_rank()
model = blocks(2 if place == 2 else 1, device)
stage = PipelineStage(model, place, STAGES, device, group=mesh["pp"].get_group())
schedule = Schedule1F1B(stage, 4, loss_fn=torch.nn.functional.mse_loss)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    optimizer.zero_grad()
    batch = torch.randn(4096, WIDTH, device=device)
    schedule.step(*([batch] if place == 0 else []), target=batch if place == STAGES - 1 else None)
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad, group=mesh["dp"].get_group())
    optimizer.step()
dist.destroy_process_group()
