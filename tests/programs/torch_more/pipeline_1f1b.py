"""A two-stage 1F1B pipeline, whose stages learn their shapes by sending pickles over NCCL."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("nccl", device_id=device)
rank = dist.get_rank()
both = dist.new_group([0, 1])

layers = nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)).to(device)
stage = PipelineStage(layers, rank, 2, device, group=both)
schedule = Schedule1F1B(stage, n_microbatches=4, loss_fn=nn.MSELoss())
optimizer = torch.optim.SGD(layers.parameters(), lr=0.1, momentum=0.9)
for _ in range(2):
    batch = torch.randn(32, 256, device=device)
    if rank == 0:
        schedule.step(batch)
    else:
        schedule.step(target=batch)
    optimizer.step()
    optimizer.zero_grad()
dist.destroy_process_group()
