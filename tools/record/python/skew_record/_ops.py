"""Sees each op below autograd, and tells the device what its kernels, or the host, touched."""

from __future__ import annotations

import functools
import itertools
import sys
import threading
from typing import Any

from . import (
    _backward,
    _blocks,
    _calls,
    _collectives,
    _costs,
    _decisions,
    _frames,
    _host_calls,
    _memory,
    _operands,
    _picks,
    _private,
    _schemas,
    _stand_ins,
    _streams,
    _symm,
    _values,
)
from ._calls import Call, Use, made_in
from ._device import READ, WRITE, Device, PlainAccess
from ._operands import Operand, accesses_of
from ._private import torch

_COPIES = {"copy_", "_to_copy", "_foreach_copy_"}

# What Device.end takes: a kernel's accesses, its further fields, and the bytes that it moves or 0.
_Description = tuple[list[PlainAccess], str, int]


def _names_of(stack: _frames.Stack, uses: list[Use]) -> dict[int, str]:
    """By a tensor's id. A view that has no name takes that of the tensor which it is a view of."""
    wanted = set()
    bases: dict[int, int] = {}
    for tensor, _ in uses:
        wanted.add(id(tensor))
        if (base := _private.base_of(tensor)) is not None:
            wanted.add(bases.setdefault(id(tensor), id(base)))
    names = stack.names(wanted)
    for view, base in bases.items():
        if base in names:
            names.setdefault(view, names[base])
    return names


def named_accesses(stack: _frames.Stack, uses: list[Use]) -> list[PlainAccess]:
    return accesses_of([Operand(*use) for use in uses], _names_of(stack, uses))


def _defined(result: Any) -> Any:
    """An extension's list of tensors may hold undefined ones, which Python cannot hand back to the dispatcher."""
    if isinstance(result, list) and any(isinstance(item, torch.Tensor) for item in result):
        return [torch.empty(0, device="cpu") if item is None else item for item in result]
    return result


def _is_staged(call: Call, pinned: Any) -> bool:
    """Whether a copy between a pinned tensor and the GPU goes through a temporary that the host fills or empties."""
    values = call.values()
    other = next((tensor for tensor, _ in call.used if tensor.is_cuda), None)
    dtype = values.get("dtype") or pinned.dtype if other is None else other.dtype
    if dtype != pinned.dtype and not values.get("non_blocking"):
        return True
    is_dense = Operand(pinned).layout.is_dense
    if other is None or call.schema.name == "_foreach_copy_":
        return not is_dense
    alike = pinned.stride() == other.stride() and is_dense
    return not alike and not (pinned.is_contiguous() and pinned.numel() == other.numel())


class Recorder(_private.DispatchMode):
    """One for each Python thread. Autograd's threads inherit it from the thread that calls `backward`."""

    supports_higher_order_operators = True

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.trace_thread, self.thread = device, -1, threading.get_ident()
        self.forward_lines = _backward.ForwardLines()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _private.mode_count() and _private.is_tracing():
            return op(*args, **kwargs)
        for kind in types:
            if kind.__torch_dispatch__ is not _private.NO_DISPATCH:
                return NotImplemented  # a subclass such as DTensor first turns it into ops on plain tensors
        if (trace := _private.jit_trace()) is None:
            return self._run(op, args, kwargs)
        _private.set_jit_trace(None)  # or the recorder's own look at sizes would be traced
        try:
            return self._run(op, args, kwargs)
        finally:
            _private.set_jit_trace(trace)

    def _run(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        schema = _schemas.schema_of(op)
        if schema.composite and not any(isinstance(value, torch.Tensor) and value.is_nested for value in args):
            return self._seeing_inside(_private.composite_kernel(op), *args, **kwargs)
        _host_calls.count(sys._getframe(1), schema, args)
        if schema.idle:
            return self._run_idle(op, schema, args, kwargs)
        call = _calls.of(op, schema, args, kwargs)
        if not (schema.plain or schema.opens) and call.where is not None:
            self.device.assume(f"The higher-order op `{schema.name}` is taken only to read its operands.")
        if call.where is None and schema.collective:
            return self._run_on_gloo(call)
        if call.where is None and not schema.opens:
            return self._run_on_host(call)
        return self._run_on_device(call)

    def _seeing_inside(self, kernel: Any, /, *args: Any, **kwargs: Any) -> Any:
        _private.push_mode(self)
        try:
            return kernel(*args, **kwargs)
        finally:
            _private.pop_mode()

    def _stack(self) -> _frames.Stack:
        stack = _frames.Stack(self.thread, sys._getframe(3))  # that of __torch_dispatch__ at the most
        if _private.backward_pass() < 0:
            self.forward_lines.note_forward(stack.at)
        else:
            self.forward_lines.place_backward(stack)
        return stack

    def _run_idle(self, op: Any, schema: _schemas.Schema, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if schema.allocates:
            made = made_in(result)
            for operand in made:
                if not operand.layout.is_cuda:
                    self._note_new_pinned([operand])
                elif not _values.is_capturing():
                    _streams.note_current(self.device, operand.layout.gpu, None)
                    _operands.clear(self.device, operand)
            _memory.note(made)
        elif schema.name == "lift_fresh" and result.is_cuda:
            _operands.note_uploaded(uploaded := Operand(result))
            _memory.note([uploaded])
        elif self.forward_lines.is_new() and _private.backward_pass() < 0:
            self._stack()  # a view has a backward pass too
        return result

    def _note_new_pinned(self, made: list[Operand]) -> list[Use]:
        """Returns the pinned ones. Their allocator's lock orders each after its memory's last owner."""
        pinned = [(operand.tensor, operand.kinds) for operand in made if self.device.is_pinned(operand.start)]
        if pinned:
            self.device.acquire_all()
        return pinned

    def _pinned(self, uses: list[Use]) -> list[Use]:
        return [use for use in uses if use[1] and not use[0].is_cuda and self.device.is_pinned(use[0].data_ptr())]

    def _log_host(self, name: str, uses: list[Use]) -> None:
        if uses:
            stack = self._stack()
            self.device.host(name, stack.at, named_accesses(stack, uses), self.trace_thread)

    def _run_on_host(self, call: Call) -> Any:
        args = call.args
        if call.schema.tensor_first and args and isinstance(args[0], (int, float)):
            args = (torch.tensor(args[0], device="cpu"), *args[1:])  # TorchScript's constants reach Python as numbers
        result = call.op(*args, **call.kwargs)
        operands = [Operand(*use) for use in call.used]
        made = made_in(result, operands)
        self._log_host(call.schema.name, self._pinned(call.used) + self._note_new_pinned(made))
        if _operands.marked_on_host:
            made_up = any(READ in operand.kinds and operand.spans for operand in operands)
            for operand in operands + made if made_up else operands:
                if WRITE in operand.kinds:
                    _operands.mark(operand.tensor, made_up)
            if made_up and isinstance(result, (bool, int, float)):
                return _decisions.answer(self.device, call.schema.name, result)
            if made_up and call.schema.counts and _stand_ins.is_shaped_by_values(call):
                _decisions.note(self.device)
        return result

    def _run_on_gloo(self, call: Call) -> Any:
        """Gloo's threads must not inherit the recorder. They use the tensors at any time until the work is waited for."""
        collective = _collectives.Collective(self.device, call)
        pinned = self._pinned(collective.used)
        self._log_host(call.schema.name, pinned)
        collective.publish()
        result = call.op(*call.args, **call.kwargs)
        stack = self._stack()
        at, accesses = stack.at, named_accesses(stack, pinned)
        if accesses:
            self.device.assume("Gloo is taken to touch a pinned tensor as it is called, and as it is waited for.")

        def finish() -> None:
            collective.follow()
            if accesses:
                self.device.host(call.schema.name, at, accesses, self.trace_thread)

        _collectives.when_waited_for(result, finish)
        return result

    def _host_operands(self, call: Call) -> list[Use]:
        """The pinned operands of a CUDA op that the host touches during the call, where no stream's order guards them."""
        if not call.schema.plain or not (pinned := self._pinned(call.used)):
            return []
        if call.schema.name in _COPIES:
            return [use for use in pinned if _is_staged(call, use[0])]
        return [use for use in pinned if not (call.schema.picks and use[0].dim())]  # indices are uploaded

    def _call(self, call: Call) -> Any:
        op, schema, args, kwargs = call.op, call.schema, call.args, call.kwargs
        if schema.collective:
            return self._call_collective(call)
        if schema.opens:
            if schema.name.startswith("symm_mem."):
                return _symm.run(self.device, call, functools.partial(self._open, call))
            return _defined(self._open(call))
        if schema.counts and _stand_ins.is_shaped_by_values(call):
            return _stand_ins.run_shaped_by_values(self.device, call)
        if schema.name == "resize_":
            return _operands.resize(self.device, args[0], functools.partial(op, *args, **kwargs))
        if schema.picks and _stand_ins.puts_by_mask(call):
            return _stand_ins.run_put_by_mask(self.device, call)
        if schema.needs_library:
            return _stand_ins.run_from_shapes(self.device, call)
        result = op(*args, **kwargs)
        if type(result) is torch.Tensor and result.layout is not torch.strided:
            _stand_ins.note_lost_entries(self.device, call, result)
        return result

    def _open(self, call: Call) -> Any:
        backend = "CPU" if call.where is None else "CUDA"
        if not _private.mode_count() and _schemas.has_kernel(call.op, backend, *_schemas.GENERAL_KERNELS):
            return self._seeing_inside(_private.backend_kernel(call.op, backend), *call.args, **call.kwargs)
        return call.op(*call.args, **call.kwargs)

    def _call_collective(self, call: Call) -> Any:
        collective = _collectives.Collective(self.device, call)
        collective.prepare()
        if _private.backend_name(collective.group, call.where) == "gloo":
            result = call.op(*call.args, **call.kwargs)
        else:
            result = self._open(call)
        collective.note_values()
        return result

    def _run_on_device(self, call: Call) -> Any:
        device, stack, schema, used = self.device, self._stack(), call.schema, call.used
        if host_operands := self._host_operands(call) if call.uses_host else None:
            self._log_host(schema.name, [use for use in host_operands if WRITE not in use[1]])
        if call.where is not None:
            _streams.note_current(device, call.where.index, stack)
        names = _names_of(stack, used)
        self.trace_thread = device.begin(schema.name, stack.at, self.trace_thread)
        description: _Description | None = None
        try:
            for tensor, _ in used if schema.copies else ():
                if id(tensor) in names:
                    device.name(tensor.data_ptr(), names[id(tensor)])
            result = self._call(call)
            operands = list(itertools.starmap(Operand, used))  # only now, as the op may have resized them
            made = made_in(result, operands)
            operands += made
            _memory.note(made, stack.at)
            for operand in made:
                if not operand.layout.is_cuda:
                    self._note_new_pinned([operand])
            if launched := device.launches():
                if len(made) == 1 and (target := stack.target()) not in names.values():
                    names[id(made[0].tensor)] = target
                description = self._describe(call, result, operands, names)
        finally:
            if not description and device.launches():  # it has failed half way
                description = accesses_of([Operand(*use) for use in used if use[0].is_cuda], names), "", 0
            device.end(*description or ())
        if host_operands:
            self._log_host(schema.name, [use for use in host_operands if WRITE in use[1]])
        if _blocks.switches_streams or schema.collective:
            _blocks.note_use(device, operands[: len(used)], schema.collective)
        if schema.plain and not (schema.counts and _stand_ins.is_shaped_by_values(call)) and schema.name != "resize_":
            return _values.fill_in(device, call, result, operands, made)
        if launched and not schema.plain and not schema.collective:
            _values.note_kernel(device, schema.name, operands, may_draw=True)
        return result

    def _describe(self, call: Call, result: Any, operands: list[Operand], names: dict[int, str]) -> _Description:
        work, touched = _costs.fields(call, result, operands), []
        for operand in operands:
            # The kernels of an op that is not PyTorch's own may reach pinned memory in place.
            if operand.layout.is_cuda or (call.schema.opens and self.device.is_pinned(operand.start)):
                touched.append(operand)
        if not (call.schema.picks and touched and touched[0] is operands[0]):
            return accesses_of(touched, names), work, 0
        source, *others = touched
        parts, kinds = _picks.touched(self.device, call)
        picked: list[PlainAccess] = [(kind, part, names.get(id(source.tensor), "")) for kind in kinds for part in parts]
        return picked + accesses_of(others, names), work, 2 * sum(operand.layout.bytes for operand in others)
