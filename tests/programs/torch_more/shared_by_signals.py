"""A child process reads a CUDA buffer that its parent refills. Each round is handed over in another way.

With an argument other than `fixed`, the parent does not wait for its kernel in that round.
"""

import sys

import torch
import torch.distributed as dist
from torch import multiprocessing

WAYS = ("queue", "event", "store", "gloo")


def hand_over(way, rank, queue, event, store):
    if way == "queue":
        queue.get() if rank else queue.put("filled")
    elif way == "event":
        event.wait() if rank else event.set()
    elif way == "store":
        store.get("filled") if rank else store.set("filled", "yes")
    else:
        dist.broadcast(torch.zeros(1), 0)


def run(rank, bucket, queue, event, port):
    store = dist.TCPStore("127.0.0.1", 0 if rank == 0 else port.get(), is_master=rank == 0, wait_for_workers=False)
    if rank == 0:
        port.put(store.port)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    for way in WAYS:
        if rank == 0:
            bucket.add_(1)
            if way != sys.argv[1]:
                torch.cuda.synchronize()
        hand_over(way, rank, queue, event, store)
        if rank == 1:
            bucket.sum().item()
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    shared = (torch.zeros(1024, device="cuda"), context.Queue(), context.Event(), context.SimpleQueue())
    child = context.Process(target=run, args=(1, *shared))
    child.start()
    run(0, *shared)
    child.join()
