"""The shapes of the ops that stream tensors through memory: pointwise ops, reductions, norms, gathers and optimizers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ._private import torch
from ._product_shapes import Shaped, is_channels_last

_SECTOR_BYTES = 32  # the least that a GPU loads

# Ops are named here without their outer underscores.
_RANDOM = {"normal", "uniform", "random", "bernoulli", "exponential", "rand", "randn", "randint", "rand_like"}
_RANDOM |= {"randn_like", "randint_like"}
_FILLS = {"fill", "zero", "zeros", "ones", "full", "arange", "linspace", "eye", "scalar_tensor", "zeros_like", *_RANDOM}
_FILLS |= {"ones_like", "full_like", "new_zeros", "new_ones", "new_full"}
_COPIES = {"copy", "to_copy", "clone"}
_MOVES = {"repeat", "flip", "roll", "tril", "triu", "pixel_shuffle", "pixel_unshuffle", "im2col", "col2im", "glu"}
_MOVES |= {"glu_backward", "adaptive_avg_pool2d_backward", "reflection_pad2d", "replication_pad2d", "floor_divide"}
_MOVES |= {"polar", "complex", "isin", "smooth_l1_loss_backward", "huber_loss_backward", "unfold_backward"}
_PADS = {"constant_pad_nd", "slice_backward", "select_backward", "diagonal_backward"}
_MASKED = {"where", "masked_fill", "native_dropout", "native_dropout_backward"}
_ACTIVATIONS = {"hardtanh", "hardswish", "hardsigmoid", "leaky_relu", "elu", "softplus", "mish", "gelu", "silu"}
_HEAVY = {"gelu", "gelu_backward", "erf", "erfinv", "softplus", "mish", "mish_backward", "native_dropout", "sin", "cos"}
_SUMS = {"sum", "mean", "nansum", "prod", "amax", "amin", "any", "all", "norm", "linalg_vector_norm", "mse_loss", "dot"}
_SUMS |= {"smooth_l1_loss", "huber_loss", "binary_cross_entropy", "binary_cross_entropy_with_logits"}
_SUMS |= {"count_nonzero", "is_all_true", "is_any_true", "adaptive_avg_pool2d"}
_COSTLY_SUMS = {"argmax", "argmin", "max", "min", "aminmax", "var", "std", "var_mean", "std_mean", "logsumexp"}


class _Call(NamedTuple):
    name: str
    values: dict[str, Any]
    inputs: list[Any]
    outputs: list[Any]

    @property
    def backward(self) -> bool:
        return "backward" in self.name

    @property
    def bytes(self) -> int:
        return sum(map(stored_bytes, self.inputs + self.outputs))


def tensors_of(value: Any) -> list[Any]:
    """The CUDA tensors in a value."""
    if isinstance(value, (list, tuple)):
        return [tensor for item in value for tensor in tensors_of(item)]
    return [value] if isinstance(value, torch.Tensor) and value.is_cuda else []


def stored_bytes(tensor: Any) -> int:
    """An element that is broadcast counts once."""
    return int(math.prod(size for size, stride in zip(tensor.shape, tensor.stride()) if stride) * tensor.element_size())


def _steps(tensor: Any) -> list[tuple[int, int, int]]:
    """The stride, the size and the place from the end of each dimension that is longer than 1, the fastest first."""
    places = range(-tensor.dim(), 0)
    return sorted(step for step in zip(tensor.stride(), tensor.shape, places) if step[1] > 1)


def _is_dense(tensor: Any) -> bool:
    steps = _steps(tensor)
    return all(stride == math.prod(size for _, size, _ in steps[:i]) for i, (stride, _, _) in enumerate(steps))


def _casts(call: _Call) -> bool:
    """Whether PyTorch has no kernel for these types, and converts each element as it loads it."""
    target = call.outputs[0].dtype
    types = {t.dtype for t in call.inputs if t.dtype != torch.bool or call.name not in _MASKED}
    if call.name in _COPIES:
        return types != {target} and not (types == {torch.float32} and target in (torch.float16, torch.bfloat16))
    return len(types if target == torch.bool else types | {target}) > 1


def _walk(call: _Call) -> str:
    steps = _steps(call.outputs[0])
    if call.name in _MOVES or "upsample" in call.name:
        return "strided"
    for tensor in call.inputs if steps else ():
        along = [stride for stride, _, place in _steps(tensor) if place == steps[0][2]]
        if along and along[0] * tensor.element_size() >= _SECTOR_BYTES and _steps(tensor)[0][0] == 1:
            return "transposed"
    if call.inputs and _casts(call):
        return "casting"
    return "contiguous" if _is_dense(call.outputs[0]) and all(_steps(t) == steps for t in call.inputs) else "strided"


def _elementwise(call: _Call) -> Shaped:
    shape = {"kind": "elementwise", "elements": call.outputs[0].numel(), "bytes": call.bytes, "walk": _walk(call)}
    if call.name in _RANDOM or call.name in _HEAVY:
        shape["math"] = "random" if call.name in _RANDOM else "heavy"
    return shape, call.outputs[0]


def _pad(call: _Call) -> Shaped:
    # It fills the result and then copies into it, and an element costs a quarter as much to fill as to copy.
    elements = call.inputs[0].numel() + call.outputs[0].numel() // 4
    size = call.bytes + stored_bytes(call.inputs[0])
    return {"kind": "elementwise", "elements": elements, "bytes": size, "walk": "strided"}, call.outputs[0]


def _concat(call: _Call) -> Shaped:
    walk = "contiguous" if all(tensor.is_contiguous() for tensor in call.inputs) else "strided"
    return {"kind": "concat", "elements": call.outputs[0].numel(), "bytes": call.bytes, "walk": walk}, call.outputs[0]


def _split(call: _Call) -> Shaped:
    source = call.inputs[0]
    return {"kind": "concat", "elements": source.numel(), "bytes": 2 * stored_bytes(source)}, source


def _foreach(call: _Call) -> Shaped:
    first = next(filter(None, map(tensors_of, call.values.values())))
    shape = {"kind": "foreach", "elements": sum(tensor.numel() for tensor in first), "tensors": len(first)}
    if not call.name.startswith("fused_"):
        return {**shape, "bytes": call.bytes + (0 if call.outputs else sum(map(stored_bytes, first)))}, first[0]
    # An optimizer writes back all but the gradients.
    size = 2 * call.bytes - sum(map(stored_bytes, tensors_of(call.values["grads"])))
    return {**shape, "bytes": size, "math": "adam" if "adam" in call.name else "light"}, first[0]


def _reduction(call: _Call) -> Shaped:
    source, rows = call.inputs[0], max(call.outputs[0].numel(), 1)
    dims = call.values.get("dim")
    reduced = {dim % max(source.dim(), 1) - source.dim() for dim in ([dims] if isinstance(dims, int) else dims or [])}
    outer = rows > 1 and reduced and _steps(source)[0][2] not in reduced if _steps(source) else False
    shape = {"kind": "reduction", "rows": rows, "columns": source.numel() // rows, "bytes": call.bytes}
    math_ = "heavy" if call.name in _COSTLY_SUMS else "light"
    return {**shape, "walk": "strided" if outer else "contiguous", "math": math_}, source


def _rows(kind: str, tensor: Any, columns: int, **more: Any) -> Shaped:
    return {"kind": kind, "rows": tensor.numel() // max(columns, 1), "columns": columns, **more}, tensor


def _along(call: _Call) -> int:
    return int(call.inputs[0].shape[call.values.get("dim", -1)]) if call.inputs[0].dim() else 1


def _softmax(call: _Call) -> Shaped:
    size = call.bytes
    if call.name == "softmax_backward_data":  # a kernel of its own first multiplies the gradient by the output
        size += 3 * stored_bytes(call.inputs[0])
    return _rows("softmax", call.inputs[0], _along(call), bytes=size, backward=call.backward)


def _norm(call: _Call) -> Shaped:
    source = call.values["input"]
    walk = "contiguous" if source.is_contiguous() and call.inputs[0].is_contiguous() else "strided"
    kind = "rms_norm" if "rms" in call.name else "layer_norm"
    return _rows(kind, source, math.prod(call.values["normalized_shape"]), backward=call.backward, walk=walk)


def _images(kind: str, call: _Call, source: Any) -> dict[str, Any]:
    return {
        "kind": kind,
        "batch": source.shape[0],
        "channels": source.shape[1],
        "pixels": math.prod(source.shape[2:]),
        "channels_last": is_channels_last(source) or source.dim() == 2,
        "backward": call.backward,
    }


def _batch_norm(call: _Call) -> Shaped:
    source = call.values["input"]
    if not call.values.get("training", True) or call.name.endswith(("no_training", "no_update", "elemt")):
        return {"kind": "elementwise", "elements": source.numel(), "math": "heavy"}, source
    return _images("batch_norm", call, source), source


def _group_norm(call: _Call) -> Shaped:
    source, groups = call.values["input"], call.values["N"] * call.values["group"]
    pixels = source.numel() // max(groups, 1)
    return {"kind": "batch_norm", "channels": groups, "pixels": pixels, "backward": call.backward}, source


def _pooling(call: _Call) -> Shaped:
    source, target = call.values["self"], call.values.get("grad_output", call.outputs[0])
    sizes = call.values["kernel_size"]
    window = math.prod(sizes) ** (2 if len(sizes) == 1 else 1)
    return {**_images("pooling", call, source), "window": window, "output_pixels": math.prod(target.shape[2:])}, source


def _gather(call: _Call) -> Shaped:
    picks = max((tensor.numel() for tensor in call.inputs[1:]), default=1)
    return _rows("gather", call.outputs[0], max(call.outputs[0].numel() // max(picks, 1), 1))


def _bags(call: _Call) -> Shaped:
    table, rows = call.values["weight"], call.values["indices"].numel()
    size = rows * table.shape[1] * table.element_size() + stored_bytes(call.outputs[0])
    return {"kind": "elementwise", "elements": rows * table.shape[1], "bytes": size, "walk": "strided"}, table


def _scatter(call: _Call) -> Shaped:
    source = max(call.inputs[1:] or call.inputs, key=lambda tensor: int(tensor.numel()))
    accumulates = "add" in call.name or "reduce" in call.name or call.values.get("accumulate")
    shape, _ = _rows("scatter" if accumulates else "gather", source, source.shape[-1] if source.dim() else 1)
    if call.outputs and call.outputs[0] is not call.inputs[0]:  # it works on a copy
        shape["bytes"] = 2 * (stored_bytes(call.outputs[0]) + stored_bytes(source))
    return shape, call.inputs[0]


def _embedding_gradient(call: _Call) -> Shaped:
    table, rows = call.outputs[0], call.values["indices"].numel()
    return {"kind": "embedding_gradient", "rows": rows, "columns": table.shape[-1], "elements": table.numel()}, table


def _nll_loss(call: _Call) -> Shaped:
    source = call.values["self"]
    return _rows("nll_loss", source, source.shape[-1], backward=call.backward)


def _names(text: str, function: Callable[[_Call], Shaped]) -> dict[str, Callable[[_Call], Shaped]]:
    return dict.fromkeys(text.split(), function)


_BY_NAME = {
    **dict.fromkeys(_FILLS | _COPIES | _MOVES | _MASKED | _ACTIVATIONS | _HEAVY, _elementwise),
    **dict.fromkeys((f"{name}_backward" for name in (*_ACTIVATIONS, "threshold", "mse_loss")), _elementwise),
    **dict.fromkeys(_PADS, _pad),
    **dict.fromkeys(_SUMS | _COSTLY_SUMS, _reduction),
    **_names("cat stack chunk_cat", _concat),
    "split_with_sizes_copy": _split,
    **_names("fused_adam fused_adamw fused_sgd amp_foreach_non_finite_check_and_unscale", _foreach),
    **_names("softmax log_softmax safe_softmax softmax_backward_data log_softmax_backward_data", _softmax),
    **_names("native_layer_norm native_layer_norm_backward fused_rms_norm fused_rms_norm_backward", _norm),
    **_names("native_batch_norm cudnn_batch_norm native_batch_norm_legit batch_norm_with_update", _batch_norm),
    **_names("native_batch_norm_legit_no_training batch_norm_no_update batch_norm_elemt", _batch_norm),
    **_names("native_batch_norm_backward cudnn_batch_norm_backward batch_norm_backward", _batch_norm),
    **_names("native_group_norm native_group_norm_backward", _group_norm),
    **_names("max_pool2d_with_indices max_pool2d_with_indices_backward avg_pool2d avg_pool2d_backward", _pooling),
    **_names("embedding index_select index gather take", _gather),
    **_names("embedding_bag embedding_bag_forward_only", _bags),
    **_names("index_add index_put index_put_impl index_copy index_fill scatter scatter_add scatter_reduce", _scatter),
    **_names("embedding_dense_backward embedding_bag_backward embedding_bag_dense_backward", _embedding_gradient),
    **_names("nll_loss_forward nll_loss_backward", _nll_loss),
    **_names("cumsum cumprod cummax cummin", lambda call: _rows("scan", call.inputs[0], _along(call))),
    **_names("topk sort kthvalue", lambda call: _rows("sort", call.inputs[0], _along(call))),
}


def of(op: Any, name: str, values: dict[str, Any], result: Any) -> Shaped | None:
    function = _BY_NAME.get(name)
    if torch.Tag.pointwise in getattr(op, "tags", ()) or name.startswith("upsample_"):
        function = _elementwise
    elif name.startswith("foreach_"):
        function = _foreach
    unread = ("out", "self") if name in _FILLS or name in ("copy", "foreach_copy", "foreach_zero") else ("out",)
    inputs = tensors_of([value for key, value in values.items() if key not in unread])
    call = _Call(name, values, inputs, tensors_of(result))
    whole = function is _foreach or (function is _split and inputs)
    whole = whole or (call.outputs and (inputs or function is _elementwise))
    return function(call) if function and whole else None
