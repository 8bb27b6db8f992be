# Right answer (no argument): it runs to its end, as it does outside `skew record`, and is clean.
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
traced = torch.jit.trace(lambda x: (x * 2).sin(), torch.ones(4, device=device), check_trace=False)
traced(torch.ones(4, device=device))
print("ran on", device)
