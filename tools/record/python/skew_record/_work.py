"""What an op computes, as the fields of a trace's kernel. One that gets no `shape` is reported as having no model."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

from . import _composites, _host_calls, _memory, _private, _product_shapes, _streaming_shapes
from ._device import WRITE

_DTYPES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int64": "int64"}
_DTYPES |= {"int32": "int32", "int16": "fp16", "int8": "int8", "uint8": "uint8", "bool": "uint8"}

# The names that inductor gives its pointwise kernels, its two kinds of reduction and its foreach kernels.
_FUSED = ("triton_poi_", "triton_red_", "triton_per_", "triton_for_", "triton_unk_")


@functools.cache
def _flop_formulas() -> dict[Any, Callable[..., float]]:
    return dict(importlib.import_module("torch.utils.flop_counter").flop_registry)


def _flops(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], result: Any) -> float:
    formula = _flop_formulas().get(_private.overload_packet(op))
    try:
        return (
            float(formula(*args, **{k: v for k, v in kwargs.items() if k != "out"}, out_val=result)) if formula else 0
        )
    except (AssertionError, RuntimeError, TypeError, ValueError):  # a formula need not know every form of its op
        return 0


def _dtype(tensor: Any, kind: str) -> dict[str, str]:
    text = str(tensor.dtype).removeprefix("torch.")
    if text == "float32" and kind in ("matmul", "convolution") and _private.uses_tf32(kind == "convolution"):
        return {"dtype": "tf32"}
    dtype = "fp8" if text.startswith("float8") else "fp4" if text.startswith("float4") else _DTYPES.get(text)
    return {"dtype": dtype} if dtype else {}


def of(op: Any, name: str, values: dict[str, Any], call: tuple[Any, Any], result: Any) -> dict[str, Any]:
    """It must depend only on the arguments' shapes, strides, types and whole numbers, by which _costs.py keeps it."""
    tensors = _streaming_shapes.tensors_of([*values.values(), result])
    if not tensors:
        return {}
    if all(tensor.layout == _private.torch.strided and not tensor.is_nested for tensor in tensors):
        bare = name.strip("_")
        shaped = _product_shapes.of(bare, values, result) or _streaming_shapes.of(op, bare, values, result)
        if shaped:
            # A flag that is false says nothing, and an empty tensor has sizes of 0 where a shape needs 1 or more.
            shape = {key: value for key, value in shaped[0].items() if value is not False}
            if any(value == 0 for value in shape.values()):
                shape = {
                    "kind": "elementwise",
                    "elements": sum(t.numel() for t in _streaming_shapes.tensors_of(result)),
                }
            return {"shape": shape, **_dtype(shaped[1], shape["kind"])}
    if composite := _composites.of(name.strip("_"), values):
        return {**composite[0], **_dtype(composite[1], "convolution" if "cudnn" in name else "matmul")}
    flops = _flops(op, *call, result)
    return {"flops": flops, **_dtype(tensors[0], "matmul")} if flops else {}


def triton_fields(name: str, uses: Sequence[tuple[Any, tuple[int, ...]]], at: str) -> dict[str, Any]:
    """`uses` has each tensor of a Triton kernel with its kinds of access."""
    _host_calls.count_launch()
    _memory.note([tensor for tensor, kinds in uses if kinds == (WRITE,)], at)
    size = sum(_streaming_shapes.stored_bytes(tensor) * len(kinds) for tensor, kinds in uses)
    shape = {"shape": {"kind": "fused", "bytes": size}} if size and name.startswith(_FUSED) else {}
    return {**shape, **_host_calls.take("")}
