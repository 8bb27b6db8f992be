"""Groups of four experts, one a GPU. A router decides how many tokens go to each, so every exchange is uneven."""

import torch
import torch.distributed as dist
from job import WIDTH, blocks, start
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.nn.functional import all_to_all_single

EXPERTS = 4
rank, size, device = start()
mesh = init_device_mesh("cuda", (size // EXPERTS, EXPERTS), mesh_dim_names=("dp", "ep"))
group = mesh["ep"].get_group()
torch.manual_seed(rank)
router, expert = torch.nn.Linear(WIDTH, EXPERTS, device=device), blocks(1, device)
optimizer = torch.optim.SGD(expert.parameters(), lr=0.1)


def exchange(tokens, arriving, leaving):
    return all_to_all_single(tokens.new_empty(sum(arriving), WIDTH), tokens, arriving, leaving, group=group)


for _ in range(3):
    optimizer.zero_grad()
    tokens = torch.randn(4096, WIDTH, device=device, requires_grad=True)
    choices = router(tokens).argmax(1)
    leaving = torch.bincount(choices, minlength=EXPERTS)
    arriving = torch.empty_like(leaving)
    dist.all_to_all_single(arriving, leaving, group=group)
    arriving, leaving = arriving.tolist(), leaving.tolist()
    results = exchange(expert(exchange(tokens[choices.argsort()], arriving, leaving)), leaving, arriving)
    results.square().mean().backward()
    for parameter in expert.parameters():
        dist.all_reduce(parameter.grad, group=mesh["dp"].get_group())
    optimizer.step()
dist.destroy_process_group()
