"""One process trains on two GPUs, and then reads a peer copy's source on a stream that has not waited for it."""

import sys

import torch

fixed = {"broken": False, "fixed": True}[sys.argv[1]]

model = torch.nn.DataParallel(torch.nn.Linear(256, 256).cuda(), device_ids=[0, 1])
model(torch.randn(64, 256, device="cuda")).sum().backward()

side = torch.cuda.Stream(0)
activations = model.module.weight.grad * 2
if fixed:
    side.wait_stream(torch.cuda.current_stream(0))
with torch.cuda.stream(side):
    moved = activations.to("cuda:1", non_blocking=True)
print(moved.sum().item())
