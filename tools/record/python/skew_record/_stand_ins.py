"""Ops whose CUDA form cannot run on the virtual device, and which are logged as a library's kernel in its place."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from . import _decisions, _private, _values
from ._calls import Call, parts_of
from ._contents import Recipe
from ._device import Device
from ._operands import Operand
from ._private import torch

_MOST_SELECTED_FROM = 1 << 22


def _map(function: Callable[[Any], Any], result: Any) -> Any:
    return tuple(map(function, result)) if isinstance(result, tuple) else function(result)


def _masks(call: Call) -> list[Any]:
    indices = call.args[1] if "index" in call.schema.name else [call.args[1]]
    return [index for index in indices if index is not None and index.dtype == torch.bool]


def _selected_shape(call: Call, views: dict[int, Any]) -> Any:
    source = torch.empty(call.args[0].shape, dtype=call.args[0].dtype, device="meta")
    if call.schema.name == "masked_select":
        mask = views[id(call.args[1])]
        return (int(mask.expand(torch.broadcast_shapes(mask.shape, source.shape)).count_nonzero()),)
    indices: list[Any] = []
    for index in call.args[1]:
        if index is not None and index.dtype == torch.bool:
            count = int(views[id(index)].count_nonzero())
            indices += [torch.empty(count, dtype=torch.long, device="meta")] * index.dim()
        else:
            indices.append(None if index is None else torch.empty(index.shape, dtype=index.dtype, device="meta"))
    return call.op(source, indices).shape


def _sparse_like(model: Any, parts: list[Any]) -> Any:
    """A sparse tensor of other indices and values, which it does not copy."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the invariants are not checked
        if model.layout is torch.sparse_coo:
            return torch.sparse_coo_tensor(
                *parts, model.shape, is_coalesced=model.is_coalesced(), check_invariants=False
            )
        return torch.sparse_compressed_tensor(
            *parts, model.shape, layout=model.layout, device=parts[0].device, check_invariants=False
        )


def _shaped_by_values(device: Device, call: Call) -> Any:
    """The op runs on the CPU. Of a large tensor that a mask selects from, only the mask is looked at."""
    selects = call.schema.name in ("index", "masked_select")
    operands = [Operand(tensor) for tensor, _ in call.used]
    masks = {id(mask) for mask in _masks(call)} if selects else None
    deciding = [operand for operand in operands if masks is None or id(operand.tensor) in masks]
    sized = call.kwargs.get("output_size") is not None or call.values().get("minlength")
    if not sized and any(operand.is_made_up() for operand in deciding):
        _decisions.note(device)
    if selects and call.args[0].numel() > _MOST_SELECTED_FROM:
        shape = _selected_shape(call, {id(operand.tensor): operand.on_host(device) for operand in deciding})
        result = torch.empty(shape, dtype=call.args[0].dtype, device=call.where)
        seed = hash(tuple(operand.seed(device) for operand in operands))
        Operand(result).note_recipe(operands[0].recipe() or Recipe("normal"), seed)
        return result

    def upload(source: Any) -> Any:
        target = Operand(torch.empty(source.shape, dtype=source.dtype, device=call.where))
        target.on_host(device, overwritten=True).copy_(source)
        target.note_written(any(operand.is_made_up() for operand in operands))
        return target.tensor

    views = {id(operand.tensor): operand.on_host(device) for operand in operands}
    if call.args[0].layout is torch.strided:
        result = _values.run_on_host(call, views)
    else:
        result = call.op(_sparse_like(call.args[0], list(views.values())), *call.args[1:], **call.kwargs)
    if isinstance(result, torch.Tensor) and result.layout is not torch.strided:
        return _sparse_like(result, [upload(part) for part in parts_of(result)])
    return _map(upload, result)


def is_shaped_by_values(call: Call) -> bool:
    """Whether the shape of the op's result depends on values, which CUDA's kernels would have to count."""
    return call.schema.counts and (call.schema.name != "index" or bool(_masks(call)))


def _log_count(device: Device, call: Call) -> None:
    """Logs a kernel that counts, a wait of the host for it, and another kernel."""
    stream = torch.cuda.current_stream(call.where)
    device.launch(stream.cuda_stream, call.where.index)
    if call.kwargs.get("output_size") is None:
        _private.synchronize_unwrapped(stream)
        device.launch(stream.cuda_stream, call.where.index)


def run_shaped_by_values(device: Device, call: Call) -> Any:
    """What fails here fails on a GPU too."""
    result = _shaped_by_values(device, call)
    _log_count(device, call)
    return result


def note_lost_entries(device: Device, call: Call, result: Any) -> None:
    """Kernels that do not run count no entries, and later ops would then touch nothing."""
    is_empty = not any(part.numel() for part in parts_of(result)[-1:])
    if is_empty and device.launches() and all(tensor.numel() for tensor, _ in call.used):
        device.gap(f"`{call.schema.name}` counts the entries of a sparse tensor in a kernel, which does not run")


def puts_by_mask(call: Call) -> bool:
    """Whether the op is `tensor[mask] = values`, which compares the number of values with a count of the mask."""
    return "index_put" in call.schema.name and call.args[2].numel() != 1 and bool(_masks(call))


def run_put_by_mask(device: Device, call: Call) -> Any:
    _log_count(device, call)
    return call.args[0] if call.schema.name.endswith("_") else torch.empty_like(call.args[0])


def run_from_shapes(device: Device, call: Call) -> Any:
    """Makes the results of an op of cuFFT or cuSOLVER, as one kernel."""

    def moved(value: Any, to: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=to)

    args, kwargs = call.args, call.kwargs
    try:
        shapes = call.op(*(moved(value, "meta") for value in args), **{k: moved(v, "meta") for k, v in kwargs.items()})
    except NotImplementedError:  # the library's own error then says what is missing
        return call.op(*args, **kwargs)
    result = _map(lambda shape: moved(shape, call.where), shapes)
    device.launch(torch.cuda.current_stream(call.where).cuda_stream, call.where.index)
    return result
