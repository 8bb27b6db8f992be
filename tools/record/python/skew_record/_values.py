"""The few values that the virtual device does compute.

Sizes, masks, indices and pickles steer a program, and pass through the device as small integer tensors. So an op whose
results are all such tensors is also run on the CPU, on the same memory. Other new tensors are zeros.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

from . import _private, _ranges
from ._device import Device
from ._private import torch

_MOST_INTEGERS = 1 << 17
_MOST_FLOATS = 1 << 12
_FAILURES = (RuntimeError, IndexError, TypeError, ValueError)  # what it computes from may be anything


def _is_integer(tensor: Any) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex())


def _is_small(tensor: Any) -> bool:
    return bool(tensor.numel() <= (_MOST_INTEGERS if _is_integer(tensor) else _MOST_FLOATS))


def _on_host(device: Device, value: Any) -> Any:
    """The same value, with each CUDA tensor as a CPU tensor over the same memory."""
    if isinstance(value, (list, tuple)):
        return [_on_host(device, item) for item in value]
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not isinstance(value, torch.Tensor) or not value.is_cuda:
        return value
    size = _ranges.reach(value)
    if not size:
        return torch.empty(value.shape, dtype=value.dtype, device="cpu")
    device.settle(value.data_ptr(), size)
    memory = (ctypes.c_char * size).from_address(value.data_ptr())
    return torch.frombuffer(memory, dtype=value.dtype).as_strided(value.shape, value.stride())


def _run_on_host(device: Device, op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return op(*_on_host(device, args), **{name: _on_host(device, value) for name, value in kwargs.items()})


def _listed(result: Any) -> list[Any]:
    return list(result) if isinstance(result, (list, tuple)) else [result]


def _zero(device: Device, tensor: Any) -> None:
    if tensor.is_cuda and _ranges.reach(tensor) == tensor.nbytes:
        device.zero(tensor.data_ptr(), tensor.nbytes)


def fill_in(
    device: Device, op: Any, call: tuple[Sequence[Any], dict[str, Any]], result: Any, used: list[Any], made: list[Any]
) -> Any:
    """Gives values to the result of an op whose kernels did not run. `used` and `made` are its old and new tensors."""
    for tensor in made:
        _zero(device, tensor)
    # An op that returns nothing, or a plain value, writes or compares its arguments.
    results = [item for item in _listed(result) if isinstance(item, torch.Tensor)] or used
    if not all(map(_is_integer, results)) or not all(map(_is_small, used + made)):
        return result
    if torch.Tag.nondeterministic_seeded in op.tags:  # that would draw from the CPU's generator
        return result
    try:
        computed = _run_on_host(device, op, *call)
        for target, source in zip(_listed(result), _listed(computed)):
            if any(target is tensor for tensor in made):
                _on_host(device, target).copy_(source)
    except _FAILURES:
        return result
    return computed if isinstance(computed, bool) else result


def shapes_by_value(op: Any, args: Sequence[Any]) -> bool:
    """Whether the shape of the op's result depends on values, which CUDA's kernels would have to count."""
    if torch.Tag.dynamic_output_shape not in op.tags or _private.schema(op).is_mutable:
        return False
    if op is torch.ops.aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    return "ctc" not in op.name()


def run_instead(device: Device, op: Any, args: Sequence[Any], kwargs: dict[str, Any], where: Any) -> Any:
    """Runs such an op on the CPU, as a kernel that the host waits for. Returns NotImplemented if that fails."""
    try:
        computed = _run_on_host(device, op, args, kwargs)
    except _FAILURES:
        return NotImplemented

    def upload(source: Any) -> Any:
        target = torch.empty(source.shape, dtype=source.dtype, device=where)
        _on_host(device, target).copy_(source)
        return target

    result = _map(upload, computed)
    stream = torch.cuda.current_stream(where)
    device.launch(stream.cuda_stream, where.index)
    if kwargs.get("output_size") is None:
        _private.synchronize_unwrapped(stream)
        device.launch(stream.cuda_stream, where.index)
    return result


def _map(function: Callable[[Any], Any], result: Any) -> Any:
    return tuple(map(function, result)) if isinstance(result, tuple) else function(result)


def needs_real_library(op: Any) -> bool:
    """Whether the op calls cuFFT or cuSOLVER, which have no stand-ins."""
    name = op.name().removeprefix("aten::").split(".")[0]
    if name.startswith(("_fft_", "_linalg_", "linalg_", "cholesky", "lu_", "_cholesky")):
        return (
            not any(word in name for word in ("norm", "cross", "check_errors")) and not _private.schema(op).is_mutable
        )
    return name in ("geqrf", "ormqr", "triangular_solve")


def run_shapes_only(device: Device, op: Any, args: Sequence[Any], kwargs: dict[str, Any], where: Any) -> Any:
    """Makes the results of such an op from their shapes, as one kernel. Returns NotImplemented if that fails."""

    def moved(value: Any, to: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=to)

    try:
        shapes = op(*(moved(value, "meta") for value in args), **{k: moved(v, "meta") for k, v in kwargs.items()})
    except _FAILURES:
        return NotImplemented
    result = _map(lambda shape: moved(shape, where), shapes)
    for tensor in _listed(result):
        _zero(device, tensor)
    device.launch(torch.cuda.current_stream(where).cuda_stream, where.index)
    return result
