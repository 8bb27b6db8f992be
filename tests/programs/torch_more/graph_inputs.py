"""A graph's static input is refilled on a copy stream while the last replay may still be reading it."""

import sys

import torch

fixed = {"broken": False, "fixed": True}[sys.argv[1]]

model = torch.nn.Sequential(torch.nn.Linear(512, 512), torch.nn.Dropout(), torch.nn.Linear(512, 8)).cuda()
optimizer = torch.optim.Adam(model.parameters(), capturable=True)
static = torch.zeros(64, 512, device="cuda")
main, side = torch.cuda.current_stream(), torch.cuda.Stream()


def step():
    optimizer.zero_grad()
    model(static).sum().backward()
    optimizer.step()


side.wait_stream(main)
with torch.cuda.stream(side):
    step()
main.wait_stream(side)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    step()

for batch in torch.randn(3, 64, 512).pin_memory():
    if fixed:
        side.wait_stream(main)
    with torch.cuda.stream(side):
        static.copy_(batch, non_blocking=True)
    main.wait_stream(side)
    graph.replay()
torch.cuda.synchronize()
