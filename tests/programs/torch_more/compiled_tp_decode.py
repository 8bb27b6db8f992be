"""Tensor-parallel decoding under torch.compile(mode="reduce-overhead"), as in pytorch/pytorch#113895.

The program itself is correct. With the argument `broken`, it runs on a PyTorch whose repair of that bug is undone.
"""

import os
import sys

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
from torch import nn
from undo_warmup_repair import undo_warmup_repair

if sys.argv[1] == "broken":
    undo_warmup_repair()
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")

options = {"device": "cuda", "dtype": torch.bfloat16}
embedding = nn.Embedding(4096, 512, **options)
up = nn.Linear(512, 2048 // dist.get_world_size(), bias=False, **options)
down = nn.Linear(2048 // dist.get_world_size(), 512, bias=False, **options)


@torch.compile(mode="reduce-overhead")
def decode(token):
    hidden = funcol.all_reduce(down(up(embedding(token))), "sum", dist.group.WORLD)
    return hidden @ embedding.weight.T


token = torch.zeros(8, dtype=torch.long, device="cuda")
with torch.no_grad():
    for _ in range(3):
        logits = decode(token)
        token = logits.argmax(dim=-1)

print(token.tolist())
del logits
torch.compiler.reset()  # Graphs that hold NCCL work must go before the communicator.
dist.destroy_process_group()
