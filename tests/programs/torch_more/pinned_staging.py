"""A pinned staging buffer is refilled through NumPy while its last upload may still be reading it."""

import sys

import torch

fixed = {"broken": False, "fixed": True}[sys.argv[1]]

staging = torch.zeros(2, 1024, pin_memory=True)
rows = staging.numpy()
uploaded = [torch.cuda.Event(), torch.cuda.Event()]
total = torch.zeros(1024, device="cuda")
for step in range(4):
    if fixed:
        while not uploaded[step % 2].query():
            pass
    rows[step % 2, :] = step
    total += staging[step % 2].to("cuda", non_blocking=True)
    uploaded[step % 2].record()
print(total.tolist()[0])
