"""Ops that are whole layers, with many kernels that the dispatcher does not show. They get the figures of a roofline."""

from __future__ import annotations

from typing import Any

from ._product_shapes import Shaped

# By cuDNN's mode: two plain cells, an LSTM and a GRU.
_GATES = (1, 1, 4, 3)
# Of an attention and of a whole encoder layer: its kernels, and how often they read or write a tensor like its input.
_ATTENTION, _LAYER = (5, 18), (11, 28)


def _recurrent(values: dict[str, Any], backward: bool) -> Shaped:
    """Each time step multiplies the state by its weights, and then applies the gates."""
    source, width = values["input"], values["hidden_size"]
    tokens, ways = source.numel() // max(source.shape[-1], 1), 1 + values["bidirectional"]
    steps = len(values["batch_sizes"]) or source.shape[1 if values["batch_first"] else 0]
    cells, gates = values["num_layers"] * ways, _GATES[values["mode"]] * width
    inputs = ways * (source.shape[-1] + (values["num_layers"] - 1) * ways * width)
    moved = cells * gates * (steps * width + 4 * tokens) * source.element_size()
    flops = 2 * tokens * gates * (inputs + cells * width) * (1 + backward)
    return {"flops": flops, "mem_bytes": moved, "launches": max(2 * cells * steps, 1)}, source


def _encoder(values: dict[str, Any]) -> Shaped | None:
    source, inner = values.get("src", values.get("query")), values.get("ffn_weight_1")
    if source.is_nested:
        return None
    launches, passes = _ATTENTION if inner is None else _LAYER
    products = 4 * source.shape[-1] + 2 * source.shape[-2] + (0 if inner is None else 2 * inner.shape[0])
    moved = passes * source.numel() * source.element_size()
    return {"flops": 2 * source.numel() * products, "mem_bytes": moved, "launches": launches}, source


def of(name: str, values: dict[str, Any]) -> Shaped | None:
    if name in ("cudnn_rnn", "cudnn_rnn_backward"):
        return _recurrent(values, name.endswith("backward"))
    return _encoder(values) if name in ("transformer_encoder_layer_fwd", "native_multi_head_attention") else None
