"""FSDP2 trains a stack of transformer layers in bf16. All-gathers and reduce-scatters
run on their own streams and overlap the compute.
"""

import os

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
torch.manual_seed(0)

layers = [nn.TransformerEncoderLayer(256, 4, 1024, dropout=0.0, batch_first=True) for _ in range(3)]
model = nn.Sequential(nn.Embedding(512, 256), *layers, nn.Linear(256, 512)).cuda()
policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
for module in [*layers, model]:
    fully_shard(module, mp_policy=policy)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3)
criterion = nn.CrossEntropyLoss()

torch.manual_seed(1 + dist.get_rank())
for _ in range(3):
    tokens = torch.randint(512, (8, 64), device="cuda")
    loss = criterion(model(tokens).flatten(0, 1).float(), tokens.flatten())
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()

print(loss.item())
dist.destroy_process_group()
