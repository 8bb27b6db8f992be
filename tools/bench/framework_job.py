"""The job that the benchmark records: PyTorch's own transformer layers under DDP, with AdamW.

usage: skew record -o OUT --world 8 -- python framework_job.py STEPS
"""

import importlib
import os
import sys


def main() -> None:
    torch = importlib.import_module("torch")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("nccl")
    layer = torch.nn.TransformerEncoderLayer(1024, 16, 4096, batch_first=True, device="cuda")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.TransformerEncoder(layer, 12))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(int(sys.argv[1])):
        optimizer.zero_grad()
        model(torch.randn(8, 512, 1024, device="cuda")).square().mean().backward()
        optimizer.step()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
