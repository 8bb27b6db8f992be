# Right answer: broken = race, fixed = clean. A 0-dim CPU operand of a CUDA op is read by the *host* during the call
# (ATen/native/cuda/Loops.cuh: iter.is_cpu_scalar, iter.scalar_value), so stream order does not protect it.
import sys

import torch

grad = torch.ones(1024, device="cuda")
norm = grad.norm().to("cpu", non_blocking=True)
if sys.argv[1] == "fixed":
    torch.cuda.synchronize()
grad.div_(norm)
torch.cuda.synchronize()
