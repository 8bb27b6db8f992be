"""DeepSpeed's ZeRO with overlapped communication. usage: deepspeed_zero.py CASE...

big: ZeRO-2 with a parameter that is larger than a bucket. big_no_bias: the same without biases, which moves the
allocator's blocks. side: ZeRO-3 driven from a side stream. zero2 and zero3: the usual settings.
"""

import sys

import deepspeed
import torch

CASES = {
    "big": {"stage": 2, "bucket": 100_000},
    "big_no_bias": {"stage": 2, "bucket": 100_000, "bias": False},
    "side": {"stage": 3, "on_side": True},
    "zero2": {"stage": 2},
    "zero3": {"stage": 3},
}


def train(stage, bucket=1_100_000, bias=True, on_side=False):
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024, bias=bias) for _ in range(4)))
    config = {
        "train_micro_batch_size_per_gpu": 512,
        "bf16": {"enabled": True},
        "zero_optimization": {"stage": stage, "overlap_comm": True, "reduce_bucket_size": bucket},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(model.parameters()), config=config)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream() if on_side else None):
        for _ in range(2):
            engine.backward(engine(torch.randn(512, 1024, device=engine.device, dtype=torch.bfloat16)).sum())
            engine.step()
    torch.cuda.synchronize()


for case in sys.argv[1:]:
    train(**CASES[case])
torch.distributed.destroy_process_group()
