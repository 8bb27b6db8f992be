"""What an op does to each of its arguments, from its schema and from what schemas leave unsaid."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import _private
from ._device import READ, WRITE

GENERAL_KERNELS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")

_IDLE = {"record_stream", "set_", "is_pinned", "resize_as_", "is_same_size", "is_set_to", "_has_same_storage_numel"}
_IDLE |= {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "_unsafe_view"}
_IDLE |= {"_has_compatible_shallow_copy_type", "lift_fresh", "unsafe_split", "unsafe_split_with_sizes"}
_ALLOCATES = {name for name in _IDLE if "empty" in name}

# Ops that use only the shape of their first argument, besides those named *_like and new_*.
_SHAPE_ONLY = {"_new_zeros_with_same_feature_meta"}
_OVERWRITE = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "normal_", "uniform_", "random_"}
_OVERWRITE |= {"bernoulli_", "exponential_", "log_normal_", "geometric_", "cauchy_"}
_NORMS = {"native_batch_norm", "cudnn_batch_norm", "batch_norm_update_stats", "batch_norm_gather_stats_with_counts"}

# Ops that touch only the part of their first argument that the others pick.
_PICKERS = {"embedding", "index", "index_select", "gather", "take", "index_put_", "_index_put_impl_", "index_copy_"}
_PICKERS |= {"index_add_", "index_fill_", "scatter_", "scatter_add_", "scatter_reduce_", "_embedding_bag", "put_"}


class Schema(NamedTuple):
    name: str
    parameters: tuple[tuple[str, tuple[int, ...]], ...]  # each one's name, and its kinds of access
    composite: bool = False  # it is made of other ops, which autograd would have turned it into
    idle: bool = False  # it touches no data
    allocates: bool = False  # and yet returns new memory
    opens: bool = False  # the ops inside it are recorded too
    picks: bool = False


@functools.cache
def has_kernel(op: Any, *keys: str) -> bool:
    return any(_private.has_kernel(op, key) for key in keys)


def _kinds(name: str, index: int, argument: Any) -> tuple[int, ...]:
    if argument.alias_info and argument.alias_info.is_write:
        return (WRITE,) if argument.is_out or name in _OVERWRITE else (READ, WRITE)
    if index == 0 and (name.endswith("_like") or name.startswith("new_") or name in _SHAPE_ONLY):
        return ()
    return (READ,)


@functools.cache
def schema_of(op: Any) -> Schema:
    declared = _private.schema(op)
    if declared is None:
        return Schema(op.name(), ())
    space, name = declared.name.split("::")
    own = space in ("aten", "prims")
    parameters = tuple((arg.name, _kinds(name, index, arg)) for index, arg in enumerate(declared.arguments))
    idle = space in ("prim", "profiler") or (own and (name in _IDLE or op.is_view))
    idle |= any(tag.name == "inplace_view" for tag in op.tags) and name != "resize_"
    shown = name if space == "aten" else name.strip("_") if "c10d" in space else f"{space}.{name}"
    composite = space not in ("prim", "profiler") and name not in _IDLE and _private.is_dispatched(op)
    composite = (
        composite and has_kernel(op, "CompositeImplicitAutograd") and not has_kernel(op, "CUDA", *GENERAL_KERNELS)
    )
    return Schema(shown, parameters, composite, idle, name in _ALLOCATES, not own, name in _PICKERS)


def by_name(schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    return {**{name: value for (name, _), value in zip(schema.parameters, args)}, **kwargs}


def arguments(schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[Any, tuple[int, ...]]]:
    """Each argument with its kinds of access."""
    if not schema.parameters:
        yield from ((value, (READ,)) for value in (*args, *kwargs.values()))
        return
    values = by_name(schema, args, kwargs)
    updates = schema.name in _NORMS and values.get("training", True)
    for name, kinds in schema.parameters:
        if name in values:
            yield values[name], (READ, WRITE) if updates and name.startswith("running_") else kinds
