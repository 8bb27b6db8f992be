"""A background thread saves a pinned snapshot. The next download must wait until that thread is done with it."""

import io
import sys
from concurrent.futures import ThreadPoolExecutor

import torch

fixed = {"broken": False, "fixed": True}[sys.argv[1]]

weights = torch.randn(1 << 16, device="cuda")
snapshot = torch.empty(1 << 16, pin_memory=True)


def save(downloaded):
    downloaded.synchronize()
    torch.save(snapshot, io.BytesIO())


with ThreadPoolExecutor(1) as pool:
    for _ in range(2):
        weights.mul_(0.5)
        snapshot.copy_(weights, non_blocking=True)
        saving = pool.submit(save, torch.cuda.current_stream().record_event())
        if fixed:
            saving.result()
