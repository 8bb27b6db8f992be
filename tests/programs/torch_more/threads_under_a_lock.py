"""Two threads reduce on one group. A lock keeps them apart, but each rank may take it in its own order."""

import os
import sys
import threading
import time

import torch
import torch.distributed as dist

rank = int(os.environ["RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl", device_id=torch.device(rank))
lock, gradients, metric = threading.Lock(), torch.ones(1024, device="cuda"), torch.ones(1, device="cuda")


def reduce(tensor, delay):
    torch.cuda.set_device(rank)
    time.sleep(delay)
    with lock:
        dist.all_reduce(tensor)


logger = threading.Thread(target=reduce, args=(metric, 2))
if sys.argv[1] == "broken":
    logger.start()
reduce(gradients, 0)
if sys.argv[1] == "fixed":
    logger.start()
logger.join()
dist.destroy_process_group()
