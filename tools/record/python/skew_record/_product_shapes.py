"""The shapes of the ops that multiply matrices: matmuls, attention and convolutions."""

from __future__ import annotations

import math
import re
from typing import Any

# A kernel's `shape`, and the tensor whose dtype it computes in.
Shaped = tuple[dict[str, Any], Any]

# By the op's name without its outer underscores: the names of its two operands.
_MATMULS = {
    **dict.fromkeys(("mm", "bmm", "int_mm", "scaled_mm", "scaled_mm_v2"), ("self", "mat2")),
    **dict.fromkeys(("grouped_mm", "scaled_grouped_mm", "scaled_grouped_mm_v2"), ("self", "mat2")),
    **dict.fromkeys(("addmm", "addmm_activation"), ("mat1", "mat2")),
    **dict.fromkeys(("baddbmm", "addbmm"), ("batch1", "batch2")),
    "mv": ("self", "vec"),
    "addmv": ("mat", "vec"),
}
_ATTENTION = re.compile(r"(scaled_dot_product_)?(cudnn|flash|efficient)_attention(_forward|_backward)?")
_CONVOLUTIONS = ("convolution", "cudnn_convolution", "convolution_backward")


def is_channels_last(tensor: Any) -> bool:
    return bool(tensor.dim() > 3 and tensor.stride(1) == 1 and not tensor.is_contiguous())


def _is_transposed(operand: Any) -> bool:
    return bool(operand.dim() > 1 and operand.stride(-1) != 1 and operand.stride(-2) == 1)


def _matmul(name: str, values: dict[str, Any]) -> Shaped:
    left, right = (values[operand] for operand in _MATMULS[name])
    shape = {
        "kind": "matmul",
        "batch": max(math.prod(left.shape[:-2]), math.prod(right.shape[:-2])),
        "m": left.shape[-2],
        "n": right.shape[-1] if right.dim() > 1 else 1,
        "k": left.shape[-1] * (2 if "float4" in str(left.dtype) else 1),  # an element holds two
        "layout": "nt"[_is_transposed(left)] + "nt"[_is_transposed(right)],
        "bias": name.startswith("add") or values.get("bias") is not None,
        "grouped": "grouped" in name,
    }
    if (offsets := values.get("offs")) is not None:  # it cuts the one dimension that no operand has a batch for
        cut = "n" if left.dim() == 3 else "m" if right.dim() == 3 else "k"
        shape["batch"] = offsets.numel()
        shape[cut] = math.ceil(shape[cut] / max(offsets.numel(), 1))
    return shape, left


def _attention(name: re.Match[str], values: dict[str, Any]) -> Shaped:
    query, key = values["query"], values["key"]
    # The ops beneath scaled_dot_product_attention, but for cuDNN's, have the sequence before the heads.
    heads, length = (-3, -2) if query.dim() == 4 and (name[1] or name[2] == "cudnn") else (-2, -3)
    starts = None if name[1] else values.get("cum_seq_q", values.get("cu_seqlens_q"))
    packed = max(starts.numel() - 1, 1) if starts is not None else 1  # sequences, which count as equally long
    shape = {
        "kind": "attention",
        "batch": math.prod(query.shape[:-3]) * packed,
        "heads": query.shape[heads],
        "kv_heads": key.shape[heads],
        "queries": math.ceil(query.shape[length] / packed),
        "keys": math.ceil(key.shape[length] / packed),
        "head": query.shape[-1],
        "value_head": values["value"].shape[-1],
        "causal": bool(values.get("is_causal") or values.get("custom_mask_type")),
        "backward": name[3] == "_backward",
        "backend": name[2],
        "dropout": bool(values.get("dropout_p")),
        "masked": values.get("attn_bias", values.get("bias")) is not None,
    }
    if (left := values.get("window_size_left")) is not None and left >= 0:
        shape["window"] = left + 1 + max(values.get("window_size_right") or 0, 0)
    return shape, query


def _convolution(name: str, values: dict[str, Any], result: Any) -> Shaped:
    backward, transposed, weight = name.endswith("_backward"), bool(values.get("transposed")), values["weight"]
    source, target = values.get("input", values.get("self")), values["grad_output"] if backward else result
    if transposed:  # it is the gradient of the input of a convolution that goes the other way
        source, target = target, source
    shape = {
        "kind": "convolution",
        "batch": source.shape[0],
        "channels": source.shape[1],
        "filters": target.shape[1],
        "groups": values["groups"],
        "pixels": math.prod(source.shape[2:]),
        "output_pixels": math.prod(target.shape[2:]),
        "window": math.prod(weight.shape[2:]),
        "channels_last": is_channels_last(source) or is_channels_last(weight),
        "backward": backward or transposed,
        "bias": bool(values["output_mask"][2]) if backward else values.get("bias") is not None,
    }
    if backward and not all(values["output_mask"][:2]):
        shape["gradients"] = "input" if values["output_mask"][0] else "weight"
    elif transposed and not backward:
        shape["gradients"] = "input"
    return shape, source


def of(name: str, values: dict[str, Any], result: Any) -> Shaped | None:
    if name in _MATMULS:
        return _matmul(name, values)
    if attention := _ATTENTION.fullmatch(name):
        return _attention(attention, values)
    return _convolution(name, values, result) if name in _CONVOLUTIONS else None
