"""Ops from cuDNN, cuBLASLt, attention, FFT and linear algebra, under autocast, fed by a DataLoader's workers."""

import os

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.data import DataLoader, TensorDataset

torch.backends.cudnn.benchmark = True
vision = nn.Sequential(
    nn.Conv2d(3, 16, 3, padding=1),
    nn.BatchNorm2d(16),
    nn.ReLU(),
    nn.MaxPool2d(2),
    nn.ConvTranspose2d(16, 16, 2, stride=2),
    nn.AdaptiveAvgPool2d(8),
    nn.Flatten(2),
).cuda()
recurrent = nn.LSTM(64, 64, num_layers=2, bidirectional=True, dropout=0.1, batch_first=True).cuda()
optimizer = torch.optim.AdamW([*vision.parameters(), *recurrent.parameters()], fused=True)
scaler = torch.amp.GradScaler()
data = TensorDataset(torch.randn(32, 3, 32, 32), torch.randint(10, (32,)))
backends = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH]

for backend, (images, labels) in zip(backends, DataLoader(data, batch_size=8, num_workers=2, pin_memory=True)):
    images = images.to("cuda", non_blocking=True, memory_format=torch.channels_last)
    labels = labels.cuda(non_blocking=True)
    with torch.autocast("cuda"), sdpa_kernel(backend):
        heads = recurrent(vision(images))[0].unflatten(2, (2, 64)).transpose(1, 2).contiguous()
        attended = nn.functional.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
        loss = nn.functional.cross_entropy(attended.flatten(1), labels)
    scaler.scale(loss).backward()
    scaler.step(optimizer)
    scaler.update()
    optimizer.zero_grad()

square = torch.randn(256, 256, device="cuda")
print(torch.fft.rfft(square).abs().sum(), torch.linalg.inv(square).trace(), torch.linalg.svdvals(square)[0])
print(square[square > 0].shape, square.sort().values.cumsum(0).topk(2).indices.unique(), square[0] @ square[1])
square[square < 0] = square[square < 0] * 2
assert torch.arange(6, device="cuda").remainder(2).nonzero().flatten().tolist() == [1, 3, 5]
print(torch.cond(square.sum() > 0, torch.sin, torch.cos, (square,)).shape)
weights = torch.empty(80 << 30, dtype=torch.uint8, device="cuda").zero_()
del weights
torch.cuda.empty_cache()
