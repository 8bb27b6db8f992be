"""An interleaved pipeline. PyTorch's warm-up receives twice into a word that nobody reads, which harms nothing."""

import os

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, ScheduleInterleaved1F1B

rank = int(os.environ["LOCAL_RANK"])
device = torch.device("cuda", rank)
torch.cuda.set_device(device)
dist.init_process_group("nccl")
stages = [PipelineStage(torch.nn.Linear(8, 8).to(device), i, 4, device) for i in (rank, rank + 2)]
schedule = ScheduleInterleaved1F1B(stages, 2, loss_fn=torch.nn.functional.mse_loss)
x = torch.ones(4, 8, device=device)
schedule.step(x) if rank == 0 else schedule.step(target=x)
dist.destroy_process_group()
