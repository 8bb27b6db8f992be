"""Sees each op below autograd, and tells the device what its kernels, or the host, touched."""

from __future__ import annotations

import functools
import importlib
import threading
from collections.abc import Iterator
from typing import Any

from . import _frames, _ranges, _schemas, _values
from ._device import READ, WRITE, Access, Device

torch: Any = importlib.import_module("torch")

_DTYPES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int8": "int8"}
_PLAIN = torch._C._disabled_torch_dispatch_impl

# A tensor, and the kinds of access to it.
Use = tuple[Any, tuple[int, ...]]


def tensors_in(value: Any) -> Iterator[Any]:
    """The plain strided tensors that hold a value's data."""
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)
    elif not isinstance(value, torch.Tensor) or type(value).__torch_dispatch__ is not _PLAIN:
        return
    elif value.is_nested:
        yield value.values()
    elif value.layout == torch.sparse_coo:
        yield from (value._indices(), value._values())
    elif value.layout == torch.strided:
        if not value._is_zerotensor() and torch._C._has_storage(value):
            yield value
    elif value.layout in (torch.sparse_csr, torch.sparse_bsr):
        yield from (value.crow_indices(), value.col_indices(), value.values())


def accesses_of(uses: list[Use], names: dict[int, str]) -> list[Access]:
    found = []
    for tensor, kinds in uses:
        parts, name = _ranges.of_tensor(tensor), names.get(id(tensor), "")
        found += [Access(kind, part, name) for kind in kinds for part in parts]
    return found


@functools.cache
def _flop_formulas() -> Any:
    return importlib.import_module("torch.utils.flop_counter").flop_registry


def _flops(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> float:
    formula = _flop_formulas().get(getattr(op, "_overloadpacket", None))
    if op is torch.ops.aten._addmm_activation.default:
        formula, kwargs = _flop_formulas()[torch.ops.aten.addmm], {}
    try:
        return (
            float(formula(*args, **{k: v for k, v in kwargs.items() if k != "out"}, out_val=result)) if formula else 0
        )
    except (AssertionError, RuntimeError, TypeError, ValueError):  # a formula need not know every form of its op
        return 0


def _dtype(name: str, tensor: Any) -> str:
    text = str(tensor.dtype).removeprefix("torch.")
    if text == "float32":
        backend = torch.backends.cudnn.conv if "conv" in name else torch.backends.cuda.matmul
        return "tf32" if getattr(backend, "fp32_precision", "") == "tf32" else "fp32"
    return "fp8" if text.startswith("float8") else _DTYPES.get(text, "")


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


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
    """One for each Python thread. Autograd's threads inherit it from the thread that calls `backward`."""

    supports_higher_order_operators = True

    def __init__(self, device: Device) -> None:
        super().__init__()
        self.device, self.lane, self.thread = device, -1, threading.get_ident()

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch._C._len_torch_dispatch_stack() and _is_tracing():
            return op(*args, **kwargs)
        if any(kind.__torch_dispatch__ is not _PLAIN for kind in types):
            return NotImplemented  # a subclass such as DTensor first turns it into ops on plain tensors
        schema = _schemas.schema_of(op)
        if schema.composite and not any(isinstance(value, torch.Tensor) and value.is_nested for value in args):
            return self._seeing_inside(op._op_dk, torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)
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
        torch._C._push_on_torch_dispatch_stack(self)
        try:
            return kernel(*args, **kwargs)
        finally:
            torch._C._pop_torch_dispatch_stack(None)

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
            self.device.host(schema.name, stack.at, accesses_of(pinned, names), self.lane)
        return result

    def _call(self, op: Any, schema: _schemas.Schema, args: Any, kwargs: Any, where: Any) -> Any:
        result = NotImplemented
        if schema.opens and not torch._C._len_torch_dispatch_stack():
            backend = "CPU" if where is None else "CUDA"
            if _schemas.has_kernel(op, backend, *_schemas.GENERAL_KERNELS):
                keys = torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, backend))
                return self._seeing_inside(op.redispatch, keys, *args, **kwargs)
        elif schema.parameters and not schema.opens and _values.shapes_by_value(op, args):
            result = _values.run_instead(self.device, op, args, kwargs, where)
        elif schema.parameters and not schema.opens and _values.needs_real_library(op):
            result = _values.run_shapes_only(self.device, op, args, kwargs, where)
        return op(*args, **kwargs) if result is NotImplemented else result

    def _run_on_device(self, op: Any, schema: Any, args: Any, kwargs: Any, used: list[Use], where: Any) -> Any:
        device, stack = self.device, _frames.Stack(self.thread)
        names = stack.names({id(tensor) for tensor, _ in used})
        self.lane = device.begin(schema.name, stack.at, self.lane)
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
                description = self._describe(schema, uses, names, _flops(op, args, kwargs, result))
                if schema.parameters and not schema.opens:
                    result = _values.fill_in(device, op, (args, kwargs), result, [t for t, _ in used], made)
            return result
        finally:
            if device.launches() and not description:  # it has failed half way
                description = {"accesses": accesses_of([use for use in used if use[0].is_cuda], names)}
            device.end(**description)

    def _describe(self, schema: Any, uses: list[Use], names: dict[int, str], flops: float) -> dict[str, Any]:
        description: dict[str, Any] = {"accesses": accesses_of(uses, names), "flops": flops}
        if flops:
            description["dtype"] = _dtype(schema.name, next(tensor for tensor, kinds in uses if READ in kinds))
        if schema.picks:
            self.device.assume("An op that indexes a tensor is taken to touch all of it.")
            description["mem_bytes"] = 2 * sum(tensor.nbytes for tensor, _ in uses[1:])
        return description


def _is_tracing() -> bool:
    """Whether tensors are fake, or ops are being traced."""
    keys = torch._C._TorchDispatchModeKey
    return any(torch._C._get_dispatch_mode(key) for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL))
