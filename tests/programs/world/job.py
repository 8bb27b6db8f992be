"""What the programs of this folder share."""

import os

import torch
import torch.distributed as dist
from torch import nn

WIDTH = 1024


def start():
    """Returns the rank, the world's size and the device."""
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return dist.get_rank(), dist.get_world_size(), device


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up, self.down = nn.Linear(WIDTH, 4 * WIDTH, bias=False), nn.Linear(4 * WIDTH, WIDTH, bias=False)

    def forward(self, x):
        return x + self.down(self.up(self.norm(x)).relu())


def blocks(count, device):
    with device:
        return nn.Sequential(*(Block() for _ in range(count)))
