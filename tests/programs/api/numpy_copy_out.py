# Right answer: broken = race, fixed = clean. NumPy sends
# neither `plain[...] = array` nor numpy.array(array) through __array_function__ or __array_ufunc__ (NEP 18).
import sys

import numpy
import torch

x = torch.ones(1024, device="cuda")
pinned = torch.empty(1024, pin_memory=True)
results = numpy.zeros((2, 1024), "float32")
pinned.copy_(x, non_blocking=True)
if sys.argv[1] == "fixed":
    torch.cuda.synchronize()
results[0] = pinned.numpy()
kept = numpy.array(pinned.numpy())
torch.cuda.synchronize()
