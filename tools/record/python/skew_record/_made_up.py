"""Plausible values for the results that are too costly to compute.

A result's seed is a hash of the recording's seed, the op and its inputs. So ranks that compute the same thing from the
same data agree, as real ones do, and ranks with their own data differ.
"""

from __future__ import annotations

import functools
import os
import re
import secrets
import zlib
from typing import Any

from ._contents import Recipe
from ._private import torch

RECORDING_SEED = zlib.crc32(os.environ.get("SKEW_RECORD_SEED", "0").encode())

# PyTorch seeds CUDA's generators at random. The recorder gives them this seed, to tell whether the program gave another.
UNSEEDED = secrets.randbits(62)

MOST_DISTINCT_INDICES = 1 << 24

# Under `record --world`, nodes that do the same work are to get the same values.
_RANK_VARIABLE = "LOCAL_RANK" if "SKEW_RECORD_WORLD" in os.environ else "RANK"

_POSITIVE = re.compile(
    r"(?!.*backward)_?(foreach_)?(.*_loss.*|.*cross_entropy|(linalg_vector_)?norm|(safe_)?softmax|exp|abs|sigmoid|r?sqrt"
    r"|pow|var|std|relu|softplus|uniform|exponential|rand(_like)?|sum|mean|a?max|logsumexp)_?"
)
_FILLS = {"zeros": 0, "zeros_like": 0, "new_zeros": 0, "zero_": 0, "_foreach_zero_": 0}
_FILLS |= {"ones": 1, "ones_like": 1, "new_ones": 1}
_ANSWERS = {"isnan": 0, "isinf": 0, "isposinf": 0, "isneginf": 0}
# Ops whose results are values of their first input.
_MOVES = {"clone", "_to_copy", "copy_", "_foreach_copy_", "repeat", "index", "index_select", "gather", "flip", "roll"}
_EXTREMES = {"any", "all", "max", "min", "amax", "amin"}
FROM_SOURCE = _MOVES | _EXTREMES
_FILLS_WITH = {"full", "full_like", "new_full", "fill_"}
_SPECIAL = {*_FILLS, *_FILLS_WITH, *FROM_SOURCE, "histc"}
_PICK_ONE = {"argmax", "argmin", "max", "min", "median", "nanmedian", "mode", "kthvalue"}


def generator(seed: int) -> Any:
    return torch.Generator().manual_seed(hash((RECORDING_SEED, seed)) % (1 << 63))


def seed_of_draw(source: Any, gpu: int) -> int:
    """The seed of a random op, which follows the state of its CUDA generator."""
    source = source or torch.cuda.default_generators[gpu]
    seed = source.initial_seed()
    offset = source.get_offset() if source.device.type == "cuda" else 0
    return hash((int(os.environ.get(_RANK_VARIABLE, "0")), gpu, offset) if seed == UNSEEDED else (seed, offset))


@functools.cache
def seed_of_name(name: str) -> int:
    return zlib.crc32(name.encode())  # Python's own hash of a text differs between processes


@functools.cache
def _float_recipe(name: str) -> Recipe:
    return Recipe("negative" if name == "_log_softmax" else "positive" if _POSITIVE.fullmatch(name) else "normal")


def _choices(name: str, values: dict[str, Any]) -> int:
    """The number of places that an op's indices pick from."""
    if name == "randperm":
        return int(values["n"])
    source, dim = values["self"], values.get("dim", None if name.startswith("arg") else -1)
    return int(source.numel() if dim is None or not source.dim() else source.shape[dim])


def _integer_recipe(name: str, values: dict[str, Any], result: Any) -> Recipe:
    if name in _ANSWERS:
        return Recipe("constant", _ANSWERS[name])
    if name in ("eq", "ne"):
        return Recipe("constant", (values["self"] is values["other"]) == (name == "eq"))
    if name in ("any", "all"):
        return Recipe("constant", name == "any")
    if result.dtype == torch.bool:
        return Recipe("between", (0, 2))
    if name.startswith("randint"):
        return Recipe("between", (values.get("low", 0), int(values["high"])))
    if name in ("topk", "sort", "randperm", "multinomial") and not values.get("replacement"):
        return Recipe("distinct", (0, _choices(name, values)))
    if name == "multinomial" or (name in _PICK_ONE and (name.startswith("arg") or "dim" in values or "k" in values)):
        return Recipe("between", (0, _choices(name, values)))
    if name in ("sum", "count_nonzero"):
        return Recipe("constant", max(values["self"].numel() // max(result.numel(), 1) // 2, 1))
    return Recipe("constant", 0)


def recipe_for(name: str, values: dict[str, Any], result: Any, source: Recipe | None) -> Recipe:
    """How to make up a result of an op. `source` is the recipe of all of its first input, if that has one."""
    if name not in _SPECIAL and result.is_floating_point():
        return _float_recipe(name)
    if name in _FILLS:
        return Recipe("constant", _FILLS[name], made_up=False)
    filling = values.get("fill_value", values.get("value")) if name in _FILLS_WITH else None
    if isinstance(filling, (int, float)):
        return Recipe("constant", filling, made_up=False)
    if source and name in _MOVES:
        return source._replace(kind="between") if source.kind == "distinct" else source
    if (
        source
        and source.kind == "constant"
        and name in _EXTREMES
        and result.dtype in (torch.bool, values["self"].dtype)
    ):
        return source
    if name == "histc":
        return Recipe("shares", values["self"].numel())
    if result.is_floating_point() or result.is_complex():
        return _float_recipe(name)
    return _integer_recipe(name, values, result)


def distinct_indices(shape: Any, dim: int, choices: int, seed: int) -> Any:
    """Along `dim` no index comes twice, and each is as likely as any other."""
    chance, count = generator(seed), shape[dim] if shape else 1
    steps = torch.randint(1, choices // count + 1, shape, generator=chance, device="cpu").cumsum(dim)
    starts = torch.randint(choices, steps.sum(dim, keepdim=True).shape, generator=chance, device="cpu")
    return torch.randperm(choices, generator=chance, device="cpu")[(steps + starts) % choices]


def draw(recipe: Recipe, seed: int, target: Any) -> None:
    """Fills a CPU tensor."""
    if recipe.kind == "constant":
        target.copy_(torch.tensor(recipe.value, device="cpu"))
        return
    chance, shape = generator(seed), target.shape
    if recipe.kind == "shares":  # counts that add up to the value
        places = torch.arange(target.numel(), device="cpu").view(shape)
        target.copy_(recipe.value // target.numel() + (places < recipe.value % target.numel()))
    elif recipe.kind in ("between", "distinct"):
        target.copy_(torch.randint(*recipe.value, shape, generator=chance, device="cpu"))
    elif not (target.is_floating_point() or target.is_complex()):  # floats that the program reads as integers
        target.zero_()
    elif recipe.kind == "normal":
        target.copy_(torch.randn(shape, generator=chance, dtype=torch.float32, device="cpu"))
    else:
        sizes = torch.rand(shape, generator=chance, dtype=torch.float32, device="cpu") * 0.95 + 0.05
        target.copy_(sizes if recipe.kind == "positive" else -sizes)
