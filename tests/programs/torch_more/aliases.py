"""A side stream that the default one must wait for, under other names than the one that it was made for."""

import sys

import torch

FIXED = sys.argv[2] == "fixed"
side = torch.cuda.Stream()


class State:
    def __init__(self):
        self.outer = torch.cuda.Stream()
        self.inner = torch.cuda.Stream()


def nested(state, x):
    """The last switch before the write ends a `with` of another stream."""
    state.outer.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(state.outer):
        with torch.cuda.stream(state.inner):
            torch.ones(8, device="cuda")
        x.mul_(2)
    if FIXED:
        torch.cuda.current_stream().wait_stream(state.outer)
    x.sum()


class Product(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x)
        return x @ weight

    @staticmethod
    def backward(context, grad):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            weight_grad = context.saved_tensors[0].T @ grad
        if FIXED:
            torch.cuda.current_stream().wait_stream(side)
        return None, weight_grad


def backward(_state, x):
    """Autograd adds up the gradient within the same call of `backward`."""
    weight = torch.randn_like(x, requires_grad=True)
    for _ in range(2):
        Product.apply(x, weight).square().sum().backward()
        weight.grad.norm()


for case in (nested, backward):
    if sys.argv[1] in (case.__name__, "all"):
        case(State(), torch.randn(1024, 1024, device="cuda"))
torch.cuda.synchronize()
