"""FSDP2 with CPU offload, FSDP1, and activations kept in pinned memory."""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import CPUOffloadPolicy, FullyShardedDataParallel, fully_shard
from torch.distributed.fsdp.wrap import ModuleWrapPolicy

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("cpu:gloo,cuda:nccl")


def layers():
    return nn.Sequential(*(nn.Sequential(nn.Linear(256, 256), nn.Tanh()) for _ in range(3)))


def train(model):
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(3):
        with torch.autograd.graph.save_on_cpu(pin_memory=True):
            loss = model(torch.randn(16, 256, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


offloaded = layers()
for module in [*offloaded, offloaded]:
    fully_shard(module, offload_policy=CPUOffloadPolicy())
train(offloaded)
train(FullyShardedDataParallel(layers().cuda(), auto_wrap_policy=ModuleWrapPolicy([nn.Linear])))
train(nn.parallel.DistributedDataParallel(layers().cuda(), find_unused_parameters=True, gradient_as_bucket_view=True))
dist.destroy_process_group()
