"""DDP trains a compiled model with a graph break and a custom op, and the program checks that it did compile."""

import os

import torch
import torch.distributed as dist
from torch import nn

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group("nccl")
side = torch.cuda.Stream()


@torch.library.custom_op("zoo::on_side", mutates_args=())
def on_side(x: torch.Tensor) -> torch.Tensor:
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        result = x * 2
    torch.cuda.current_stream().wait_stream(side)
    return result


on_side.register_fake(torch.empty_like)
on_side.register_autograd(lambda _, gradient: gradient * 2)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.norm, self.down = nn.Linear(250, 500), nn.LayerNorm(500), nn.Linear(500, 10)

    def forward(self, x):
        hidden = self.norm(self.up(x).relu())
        torch._dynamo.graph_break()
        return self.down(on_side(hidden)).softmax(-1)


model = nn.parallel.DistributedDataParallel(torch.compile(Model().cuda().bfloat16()))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(3):
    model(torch.randn(1023, 250, device="cuda", dtype=torch.bfloat16)).sum().backward()
    optimizer.step()
    optimizer.zero_grad()
assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2, torch._dynamo.utils.counters
dist.destroy_process_group()
