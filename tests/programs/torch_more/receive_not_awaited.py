"""A ring exchange reads what it receives before it has waited for the batch. The processes are spawned, not launched."""

import sys
import tempfile

import torch
import torch.distributed as dist


def work(rank, store, fixed):
    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", init_method=f"file://{store}/store", rank=rank, world_size=2)
    outgoing = torch.randn(1 << 20, device="cuda")
    incoming = torch.empty_like(outgoing)
    requests = dist.batch_isend_irecv(
        [dist.P2POp(dist.isend, outgoing, 1 - rank), dist.P2POp(dist.irecv, incoming, 1 - rank)]
    )
    for request in requests if fixed else []:
        request.wait()
    parts = [torch.empty_like(incoming) for _ in range(2)]
    dist.all_gather(parts, incoming * 2)
    dist.all_to_all_single(outgoing, parts[0])
    print(outgoing.sum().item())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(work, (folder, sys.argv[1] == "fixed"), nprocs=2)
