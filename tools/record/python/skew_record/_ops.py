"""Sees each op below autograd, and tells the device what its kernels, or the host, touched."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from . import (
    _backward,
    _blocks,
    _collectives,
    _costs,
    _decisions,
    _frames,
    _host_calls,
    _memory,
    _operands,
    _picks,
    _private,
    _ranges,
    _schemas,
    _stand_ins,
    _streams,
    _symm,
    _values,
)
from ._device import READ, WRITE, Device, PlainAccess
from ._private import torch
from ._values import Call, Use

_COPIES = {"copy_", "_to_copy", "_foreach_copy_"}


def tensors_in(value: Any) -> Sequence[Any]:
    """The plain strided tensors that hold a value's data."""
    if not isinstance(value, torch.Tensor):
        return [tensor for item in value for tensor in tensors_in(item)] if isinstance(value, (list, tuple)) else ()
    if type(value).__torch_dispatch__ is not _private.NO_DISPATCH:
        return ()
    if value.is_nested:
        return (value.values(),)
    layout = value.layout
    if layout is torch.strided:
        return (value,) if _private.has_data(value) else ()
    if layout is torch.sparse_coo:
        return _private.coo_parts(value)
    if layout in (torch.sparse_csr, torch.sparse_bsr):
        return value.crow_indices(), value.col_indices(), value.values()
    if layout in (torch.sparse_csc, torch.sparse_bsc):
        return value.ccol_indices(), value.row_indices(), value.values()
    return ()


def names_of(stack: _frames.Stack, uses: list[Use]) -> dict[int, str]:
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


def accesses_of(uses: list[Use], names: dict[int, str]) -> list[PlainAccess]:
    found = []
    for tensor, kinds in uses:
        name, size = names.get(id(tensor), ""), tensor.nbytes
        whole = size and tensor.is_contiguous()
        for part in ((tensor.data_ptr(), size, 1, 0, False),) if whole else _ranges.of_tensor(tensor):
            for kind in kinds:
                found.append((kind, part, name))
    return found


def _cuda_device(used: list[Use], kwargs: dict[str, Any]) -> Any:
    for tensor, _ in used:
        if tensor.is_cuda:
            return tensor.device
    asked = kwargs.get("device")
    if not isinstance(asked, torch.device) or asked.type != "cuda":
        return None
    return torch.device("cuda", torch.cuda.current_device()) if asked.index is None else asked


def _made(result: Any, used: list[Use]) -> list[Any]:
    old = {tensor.data_ptr() if kinds else id(tensor) for tensor, kinds in used}  # no id is a tensor's address
    return [tensor for tensor in tensors_in(result) if tensor.data_ptr() not in old and id(tensor) not in old]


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
    if other is None or call.schema.name == "_foreach_copy_":
        return bool(_ranges.reach(pinned) != pinned.nbytes)
    alike = pinned.stride() == other.stride() and _ranges.reach(pinned) == pinned.nbytes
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
        if types and any(kind.__torch_dispatch__ is not _private.NO_DISPATCH for kind in types):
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
        _host_calls.count(op, schema.idle, args)
        if schema.idle:
            return self._run_idle(op, schema, args, kwargs)
        used = [(t, kinds) for value, (_, kinds) in _schemas.arguments(schema, args, kwargs) for t in tensors_in(value)]
        call = Call(op, schema, args, kwargs, used, _cuda_device(used, kwargs))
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
        stack = _frames.Stack(self.thread, 3)  # at __torch_dispatch__ at the most
        if _private.backward_pass() < 0:
            self.forward_lines.note_forward(stack.at)
        else:
            self.forward_lines.place_backward(stack)
        return stack

    def _run_idle(self, op: Any, schema: _schemas.Schema, args: Any, kwargs: Any) -> Any:
        result = op(*args, **kwargs)
        if schema.allocates:
            for tensor in tensors_in(result):
                if not tensor.is_cuda:
                    self._note_new_pinned([tensor])
                elif not _values.is_capturing():
                    _streams.note_current(self.device, tensor.get_device(), None)
                    _operands.clear(self.device, tensor)
            _memory.note(tensors_in(result))
        elif schema.name == "lift_fresh" and result.is_cuda:
            _operands.note_uploaded(result)
            _memory.note([result])
        elif self.forward_lines.is_new() and _private.backward_pass() < 0:
            self._stack()  # a view has a backward pass too
        return result

    def _note_new_pinned(self, tensors: list[Any]) -> list[Any]:
        """Returns the pinned ones. Their allocator's lock orders each after its memory's last owner."""
        pinned = [tensor for tensor in tensors if self.device.is_pinned(tensor.data_ptr())]
        if pinned:
            self.device.acquire_all()
        return pinned

    def _pinned(self, uses: list[Use]) -> list[Use]:
        return [use for use in uses if use[1] and not use[0].is_cuda and self.device.is_pinned(use[0].data_ptr())]

    def _log_host(self, name: str, uses: list[Use]) -> None:
        if uses:
            stack = self._stack()
            names = names_of(stack, uses)
            self.device.host(name, stack.at, accesses_of(uses, names), self.trace_thread)

    def _run_on_host(self, call: Call) -> Any:
        args = call.args
        if call.schema.tensor_first and args and isinstance(args[0], (int, float)):
            args = (torch.tensor(args[0], device="cpu"), *args[1:])  # TorchScript's constants reach Python as numbers
        result = call.op(*args, **call.kwargs)
        made = _made(result, call.used)
        new: list[Use] = [(tensor, (WRITE,)) for tensor in self._note_new_pinned(made)]
        self._log_host(call.schema.name, self._pinned(call.used) + new)
        if _operands.marked_on_host:
            made_up = any(READ in kinds and _operands.is_marked(tensor) for tensor, kinds in call.used)
            for tensor in [tensor for tensor, kinds in call.used if WRITE in kinds] + (made if made_up else []):
                _operands.mark(tensor, made_up)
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
        at, accesses = stack.at, accesses_of(pinned, names_of(stack, pinned))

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
        op, schema, args, kwargs, _, _ = call
        if schema.collective:
            return self._call_collective(call)
        if schema.name.startswith("symm_mem."):
            return _symm.run(self.device, call, lambda: self._open(call))
        if schema.opens:
            return _defined(self._open(call))
        if schema.counts and _stand_ins.is_shaped_by_values(call):
            return _stand_ins.run_shaped_by_values(self.device, call)
        if schema.name == "resize_":
            return _operands.resize(self.device, args[0], lambda: op(*args, **kwargs))
        if schema.picks and _stand_ins.puts_by_mask(call):
            return _stand_ins.run_put_by_mask(self.device, call)
        return _stand_ins.run_from_shapes(self.device, call) if schema.needs_library else op(*args, **kwargs)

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
        on_gpu = [use for use in used if use[0].is_cuda]
        host_operands = self._host_operands(call) if len(on_gpu) < len(used) else []
        if host_operands:
            self._log_host(schema.name, [use for use in host_operands if WRITE not in use[1]])
        if call.where is not None:
            _streams.note_current(device, call.where.index, stack)
        names = names_of(stack, used)
        self.trace_thread = device.begin(schema.name, stack.at, self.trace_thread)
        description: dict[str, Any] = {}
        try:
            for tensor, _ in used if schema.copies else ():
                if id(tensor) in names:
                    device.name(tensor.data_ptr(), names[id(tensor)])
            result = self._call(call)
            made = _made(result, used)
            _memory.note(made, stack.at)
            for tensor in made:
                if tensor.is_cuda:
                    on_gpu.append((tensor, (WRITE,)))
                else:
                    self._note_new_pinned([tensor])
            if launched := device.launches():
                if len(made) == 1 and (target := stack.target()) not in names.values():
                    names[id(made[0])] = target
                description = self._describe(call, result, on_gpu, names)
        finally:
            if not description and device.launches():  # it has failed half way
                description = {"accesses": accesses_of(on_gpu, names)}
            device.end(**description)
        if host_operands:
            self._log_host(schema.name, [use for use in host_operands if WRITE in use[1]])
        if _blocks.switches_streams or schema.collective:
            _blocks.note_use(device, [tensor for tensor, kinds in used if kinds], schema.collective)
        if schema.plain and not (schema.counts and _stand_ins.is_shaped_by_values(call)) and schema.name != "resize_":
            return _values.fill_in(device, call, result, made)
        if launched and schema.opens and not schema.collective:
            read, written = ([tensor for tensor, kinds in used if kind in kinds] for kind in (READ, WRITE))
            _values.note_kernel(device, schema.name, read, written + made)
        return result

    def _describe(self, call: Call, result: Any, uses: list[Use], names: dict[int, str]) -> dict[str, Any]:
        if call.schema.opens:  # the kernels of an op that is not PyTorch's own may reach pinned memory in place
            uses = uses + self._pinned(call.used)
        description: dict[str, Any] = {"accesses": accesses_of(uses, names), "work": _costs.fields(call, result)}
        if call.schema.picks and uses and uses[0] is call.used[0]:
            parts, kinds = _picks.touched(self.device, call)
            picked = [(kind, part, names.get(id(uses[0][0]), "")) for kind in kinds for part in parts]
            description["accesses"] = picked + accesses_of(uses[1:], names)
            description["mem_bytes"] = 2 * sum(tensor.nbytes for tensor, _ in uses[1:])
        return description
