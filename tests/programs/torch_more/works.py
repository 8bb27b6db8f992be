"""Asynchronous collectives whose work is kept in the ways that programs keep it, and is waited for only if fixed."""

import os
import sys

import torch
import torch.distributed as dist

FIXED = sys.argv[2] == "fixed"


def listed(grads):
    handles = []
    for grad in grads:
        handles.append(dist.all_reduce(grad, async_op=True))
    for handle in handles if FIXED else []:
        handle.wait()
    torch._foreach_mul_(grads, 0.5)


def dropped(grads):
    dist.all_reduce(
        grads[0],
        async_op=not FIXED,
    )
    grads[1].add_(grads[0])


def ring(grads):
    block, arriving = grads
    total = torch.zeros_like(block)
    peer = 1 - dist.get_rank()
    for _ in range(3):
        requests = dist.batch_isend_irecv([dist.P2POp(dist.isend, block, peer), dist.P2POp(dist.irecv, arriving, peer)])
        total += block
        for request in requests if FIXED else []:
            request.wait()
        block, arriving = arriving, block


def gathered(grads):
    """PyTorch copies the parts out on NCCL's stream."""
    parts = [torch.empty_like(grads[0]) for _ in range(2)]
    gathering = dist.all_gather(parts, grads[0], async_op=True)
    if FIXED:
        gathering.wait()
    parts[1].sum()


def coalesced(grads):
    with dist._coalescing_manager(async_ops=True) as manager:
        for grad in grads:
            dist.all_reduce(grad)
    if FIXED:
        manager.wait()
    grads[1].sum()


def start_reduce(tensor):
    return dist.all_reduce(tensor, async_op=True)


class Trainer:
    def reduce(self, grad):
        self.pending = start_reduce(grad)

    def update(self, grad):
        if FIXED:
            self.pending.wait()
        grad.mul_(0.5)


def wrapped(grads):
    trainer = Trainer()
    trainer.reduce(grads[0])
    trainer.update(grads[0])


dist.init_process_group("nccl")
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
for case in (listed, dropped, ring, gathered, coalesced, wrapped):
    if sys.argv[1] in (case.__name__, "all"):
        case([torch.randn(1 << 20, device="cuda") for _ in range(2)])
torch.cuda.synchronize()
dist.destroy_process_group()
