"""What frameworks do at start-up, through the store, Gloo and NCCL. Its assertions hold in a real job of any size."""

import os

import torch
import torch.distributed as dist

device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(device)
dist.init_process_group("cpu:gloo,cuda:nccl", device_id=device)
rank, size = dist.get_rank(), dist.get_world_size()
hosts, nccl = dist.new_group(backend="gloo"), dist.new_group(backend="nccl")
pair, _ = dist.new_subgroups(2)

for group, where in ((hosts, "cpu"), (nccl, device)):
    settings = [{"seed": 42} if rank == 0 else None]
    dist.broadcast_object_list(settings, group=group)
    assert settings == [{"seed": 42}]
    shapes = [None] * size
    dist.all_gather_object(shapes, ("weight", 3, 4), group=group)
    assert shapes == [("weight", 3, 4)] * size
    count = torch.tensor([3], device=where)
    dist.all_reduce(count, group=group)
    assert count.item() == 3 * size
    ranks = torch.empty(size, dtype=torch.int64, device=where)
    dist.all_gather_into_tensor(ranks, torch.tensor([rank], device=where), group=group)
    assert ranks.tolist() == list(range(size))
    dist.barrier(group)

dist.monitored_barrier(hosts)
count = torch.ones(1, dtype=torch.int64, device=device)
dist.all_reduce(count, group=pair)
assert count.item() == 2
dist.destroy_process_group()
