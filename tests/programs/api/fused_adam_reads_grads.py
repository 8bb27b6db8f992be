# Right answer: broken (the side stream reads the parameter) = race, fixed (it reads the gradient) = clean.
# _fused_adam_'s schema marks grads as written, but the kernel stores them only with a grad_scale
# (ATen/native/cuda/fused_adam_utils.cuh: `i != kGradIdx || grad_scale_ptr`).
import sys

import torch

p = torch.nn.Parameter(torch.ones(1024, device="cuda"))
p.grad = torch.ones_like(p)
optimizer = torch.optim.AdamW([p], fused=True)
side = torch.cuda.Stream()
side.wait_stream(torch.cuda.current_stream())
with torch.cuda.stream(side):
    norm = (p.detach() if sys.argv[1] == "broken" else p.grad).norm()
optimizer.step()
torch.cuda.synchronize()
