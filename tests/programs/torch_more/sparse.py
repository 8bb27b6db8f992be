"""Sparse tensors, whose sizes a GPU's kernels count. Were they empty, no op on them could race."""

import sys

import torch

side = torch.cuda.Stream()
dense = torch.tensor([[0.0, 2.0], [3.0, 0.0]], device="cuda")
assert dense.to_sparse().values().tolist() == [2, 3]
assert dense.to_sparse_csr().col_indices().tolist() == [1, 0]
assert dense.to_sparse().to_sparse_csr().crow_indices().tolist() == [0, 1, 2]

table = torch.nn.Embedding(1000, 64, sparse=True, device="cuda")
table(torch.tensor([7, 3, 7], device="cuda")).sum().backward()
grad = table.weight.grad.coalesce()
torch.cuda.synchronize()

grad.values().mul_(0.5)
if sys.argv[1] == "fixed":
    side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side), torch.no_grad():
    table.weight.add_(grad)
torch.cuda.synchronize()
