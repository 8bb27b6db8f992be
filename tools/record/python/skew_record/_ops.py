"""Sees each op below autograd, and tells the device what its kernels, or the host, touched."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

from . import _frames, _private, _ranges, _schemas, _values, _work
from ._device import WRITE, Access, Device
from ._private import torch


# A tensor, and the kinds of access to it.
Use = tuple[Any, tuple[int, ...]]


def tensors_in(value: Any) -> Iterator[Any]:
    """The plain strided tensors that hold a value's data."""
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
    elif not isinstance(value, torch.Tensor) or type(value).__torch_dispatch__ is not _private.NO_DISPATCH:
        return
    elif value.is_nested:
        yield value.values()
    elif value.layout == torch.sparse_coo:
        yield from _private.coo_parts(value)
    elif value.layout == torch.strided:
        if _private.has_data(value):
            yield value
    elif value.layout in (torch.sparse_csr, torch.sparse_bsr):
        yield from (value.crow_indices(), value.col_indices(), value.values())


def accesses_of(uses: list[Use], names: dict[int, str]) -> list[Access]:
    found = []
    for tensor, kinds in uses:
        parts, name = _ranges.of_tensor(tensor), names.get(id(tensor), "")
        found += [Access(kind, part, name) for kind in kinds for part in parts]
    return found


def _cuda_device(used: list[Use], kwargs: dict[str, Any]) -> Any:
    for tensor, _ in used:
        if tensor.is_cuda:
            return tensor.device
    asked = kwargs.get("device")
    return asked if isinstance(asked, torch.device) and asked.type == "cuda" else None


def _made(result: Any, used: list[Use]) -> list[Any]:
    old = {id(tensor) for tensor, _ in used}
    starts = {tensor.data_ptr() for tensor, kinds in used if kinds}
    return [tensor for tensor in tensors_in(result) if id(tensor) not in old and tensor.data_ptr() not in starts]


class Recorder(_private.DispatchMode):  # type: ignore[misc]
    """One for each Python thread. Autograd's threads inherit it from the thread that calls `backward`."""

    supports_higher_order_operators = True

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.trace_thread, self.thread = device, -1, threading.get_ident()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _private.mode_count() and _private.is_tracing():
            return op(*args, **kwargs)
        if any(kind.__torch_dispatch__ is not _private.NO_DISPATCH for kind in types):
            return NotImplemented  # a subclass such as DTensor first turns it into ops on plain tensors
        schema = _schemas.schema_of(op)
        if schema.composite and not any(isinstance(value, torch.Tensor) and value.is_nested for value in args):
            return self._seeing_inside(_private.composite_kernel(op), *args, **kwargs)
        if schema.idle:
            result = op(*args, **kwargs)
            if schema.allocates and not result.is_cuda:
                self._note_new_pinned(list(tensors_in(result)))
            return result
        used = [(t, kinds) for value, kinds in _schemas.arguments(schema, args, kwargs) for t in tensors_in(value)]
        where = _cuda_device(used, kwargs)
        if where is None and not schema.opens:
            return self._run_on_host(op, schema, args, kwargs, used)
        return self._run_on_device(op, schema, args, kwargs, used, where)

    def _seeing_inside(self, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        _private.push_mode(self)
        try:
            return kernel(*args, **kwargs)
        finally:
            _private.pop_mode()

    def _note_new_pinned(self, tensors: list[Any]) -> list[Any]:
        """Returns the pinned ones. Their allocator's lock orders each after its memory's last owner."""
        pinned = [tensor for tensor in tensors if self.device.is_pinned(tensor.data_ptr())]
        if pinned:
            self.device.acquire_all()
        return pinned

    def _run_on_host(self, op: Any, schema: _schemas.Schema, args: Any, kwargs: Any, used: list[Use]) -> Any:
        result = op(*args, **kwargs)
        pinned = [use for use in used if self.device.is_pinned(use[0].data_ptr())]
        pinned += [(tensor, (WRITE,)) for tensor in self._note_new_pinned(_made(result, used))]
        if pinned:
            stack = _frames.Stack(self.thread)
            names = stack.names({id(tensor) for tensor, _ in pinned})
            self.device.host(schema.name, stack.at, accesses_of(pinned, names), self.trace_thread)
        return result

    def _call(self, op: Any, schema: _schemas.Schema, args: Any, kwargs: Any, where: Any) -> Any:
        result = NotImplemented
        if schema.opens and not _private.mode_count():
            backend = "CPU" if where is None else "CUDA"
            if _schemas.has_kernel(op, backend, *_schemas.GENERAL_KERNELS):
                return self._seeing_inside(_private.backend_kernel(op, backend), *args, **kwargs)
        elif schema.parameters and not schema.opens and _values.shapes_by_value(op, args):
            result = _values.run_instead(self.device, op, args, kwargs, where)
        elif schema.parameters and not schema.opens and _values.needs_real_library(op):
            result = _values.run_shapes_only(self.device, op, args, kwargs, where)
        return op(*args, **kwargs) if result is NotImplemented else result

    def _run_on_device(self, op: Any, schema: Any, args: Any, kwargs: Any, used: list[Use], where: Any) -> Any:
        device, stack = self.device, _frames.Stack(self.thread)
        names = stack.names({id(tensor) for tensor, _ in used})
        self.trace_thread = device.begin(schema.name, stack.at, self.trace_thread)
        description: dict[str, Any] = {}
        try:
            for tensor, _ in used:
                if id(tensor) in names:
                    device.name(tensor.data_ptr(), names[id(tensor)])
            result = self._call(op, schema, args, kwargs, where)
            made = _made(result, used)
            self._note_new_pinned([tensor for tensor in made if not tensor.is_cuda])
            if device.launches():
                if len(made) == 1 and (target := stack.target()) not in names.values():
                    names[id(made[0])] = target
                uses = [use for use in used + [(tensor, (WRITE,)) for tensor in made] if use[0].is_cuda]
                work = _work.fields(op, schema.name, _schemas.by_name(schema, args, kwargs), (args, kwargs), result)
                description = self._describe(schema, uses, names, work)
                if schema.parameters and not schema.opens:
                    result = _values.fill_in(device, op, (args, kwargs), result, [t for t, _ in used], made)
            return result
        finally:
            if device.launches() and not description:  # it has failed half way
                description = {"accesses": accesses_of([use for use in used if use[0].is_cuda], names)}
            device.end(**description)

    def _describe(self, schema: Any, uses: list[Use], names: dict[int, str], work: dict[str, Any]) -> dict[str, Any]:
        description: dict[str, Any] = {"accesses": accesses_of(uses, names), "work": work}
        if schema.picks:
            self.device.assume("An op that indexes a tensor is taken to touch all of it.")
            description["mem_bytes"] = 2 * sum(tensor.nbytes for tensor, _ in uses[1:])
        return description
