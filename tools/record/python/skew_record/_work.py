"""What an op computes, as the fields of a trace's kernel: its `shape` where the format has one, and else its FLOPs."""

from __future__ import annotations

import functools
import importlib
import math
from collections.abc import Callable
from typing import Any

from . import _private

_DTYPES = {"float64": "fp64", "float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int8": "int8"}

# By the op's name without its underscores: the names of its two operands.
_MATMULS = {
    **dict.fromkeys(("mm", "bmm", "int_mm", "scaled_mm", "scaled_mm_v2"), ("self", "mat2")),
    **dict.fromkeys(("addmm", "addmm_activation"), ("mat1", "mat2")),
    **dict.fromkeys(("baddbmm", "addbmm"), ("batch1", "batch2")),
    "mv": ("self", "vec"),
    "addmv": ("mat", "vec"),
}


def _is_transposed(operand: Any) -> bool:
    return bool(operand.dim() > 1 and operand.stride(-1) != 1 and operand.stride(-2) == 1)


def _matmul(left: Any, right: Any) -> dict[str, Any]:
    shape = {"kind": "matmul", "m": left.shape[-2], "n": right.shape[-1] if right.dim() > 1 else 1, "k": left.shape[-1]}
    layout = "nt"[_is_transposed(left)] + "nt"[_is_transposed(right)]
    return {**shape, "batch": max(math.prod(left.shape[:-2]), 1), "layout": layout}


def _attention(name: str, values: dict[str, Any]) -> dict[str, Any]:
    query, key = values["query"], values["key"]
    return {
        "kind": "attention",
        "batch": query.shape[0],
        "heads": query.shape[1],
        "kv_heads": key.shape[1],
        "queries": query.shape[2],
        "keys": key.shape[2],
        "head": query.shape[3],
        "causal": bool(values.get("is_causal")),
        "backward": name.endswith("_backward"),
        "backend": name.split("_")[3],
    }


def _shape(name: str, values: dict[str, Any]) -> tuple[dict[str, Any], Any] | None:
    """The op's shape, and the operand whose dtype it computes in."""
    if name in _MATMULS:
        left, right = (values[operand] for operand in _MATMULS[name])
        dense = all(operand.layout == _private.torch.strided and not operand.is_nested for operand in (left, right))
        return (_matmul(left, right), left) if dense else None
    if name.startswith(tuple(f"scaled_dot_product_{backend}_attention" for backend in ("cudnn", "flash", "efficient"))):
        return None if values["query"].is_nested else (_attention(name, values), values["query"])
    return None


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


def _dtype(name: str, tensor: Any) -> dict[str, str]:
    text = str(tensor.dtype).removeprefix("torch.")
    if text == "float32" and _private.uses_tf32("conv" in name):
        return {"dtype": "tf32"}
    dtype = "fp8" if text.startswith("float8") else _DTYPES.get(text)
    return {"dtype": dtype} if dtype else {}


def fields(op: Any, name: str, values: dict[str, Any], call: tuple[Any, Any], result: Any) -> dict[str, Any]:
    """`values` has the op's arguments by name, and `call` has them as they were passed."""
    if shaped := _shape(name.strip("_"), values):
        return {"shape": shaped[0], **_dtype(name, shaped[1])}
    flops = _flops(op, *call, result)
    first = next((value for value in values.values() if isinstance(value, _private.torch.Tensor)), None)
    return {"flops": flops, **_dtype(name, first)} if flops and first is not None else {}
