"""What an op does to each of its arguments, from its schema and from what schemas leave unsaid."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from . import _private
from ._device import READ, WRITE

GENERAL_KERNELS = ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional")

_IDLE = {"record_stream", "set_", "is_pinned", "resize_as_", "is_same_size", "is_set_to", "_has_same_storage_numel"}
_IDLE |= {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided", "_unsafe_view"}
_IDLE |= {"_has_compatible_shallow_copy_type", "lift_fresh", "unsafe_split", "unsafe_split_with_sizes"}
_IDLE |= {"is_coalesced", "_nnz", "sparse_dim", "dense_dim", "_use_cudnn_ctc_loss", "_use_miopen_ctc_loss"}
_ALLOCATES = {name for name in _IDLE if "empty" in name}

# Ops that use only the shape of their first argument, besides those named *_like and new_*.
_SHAPE_ONLY = {"_new_zeros_with_same_feature_meta"}
# Ops that use only the shape of their argument `self`.
_SHAPE_OF_SELF = {"nll_loss_backward", "nll_loss2d_backward", "avg_pool2d_backward", "avg_pool3d_backward"}
_SHAPE_OF_SELF |= {"max_pool2d_with_indices_backward", "max_pool3d_with_indices_backward", "reflection_pad2d_backward"}
_SHAPE_OF_SELF |= {"_adaptive_avg_pool2d_backward", "_adaptive_avg_pool3d_backward", "adaptive_max_pool2d_backward"}
_OVERWRITE = {"copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "normal_", "uniform_", "random_"}
_OVERWRITE |= {"bernoulli_", "exponential_", "log_normal_", "geometric_", "cauchy_"}
_NORMS = {"native_batch_norm", "cudnn_batch_norm", "batch_norm_update_stats", "batch_norm_gather_stats_with_counts"}
_NORMS |= {"_native_batch_norm_legit", "batch_norm_gather_stats"}
_FUSED_OPTIMIZERS = {"_fused_adam_", "_fused_adamw_", "_fused_sgd_", "_fused_adagrad_"}
_SCALED_SUMS = {"addmm", "addmv", "addr", "addbmm", "baddbmm"}
# Ops whose accesses depend on their other arguments.
_CONDITIONAL = (
    _NORMS | _FUSED_OPTIMIZERS | _SCALED_SUMS | {"rrelu_with_noise", "rrelu_with_noise_", "convolution_backward"}
)

# Ops that count the entries of their sparse result, and have no tag that says so.
_COUNT_NONZEROS = {"_coalesce", "_to_sparse", "_to_sparse_csr", "_to_sparse_csc", "_to_sparse_bsr", "_to_sparse_bsc"}

# Ops that touch only the part of their first argument that the others pick.
_PICKERS = {"embedding", "index", "index_select", "gather", "take", "index_put_", "_index_put_impl_", "index_copy_"}
_PICKERS |= {"index_add_", "index_fill_", "scatter_", "scatter_add_", "scatter_reduce_", "_embedding_bag", "put_"}
_PICKERS |= {"index_put"}


@dataclass(frozen=True, slots=True, eq=False)
class Schema:
    op: Any  # held, so that no other op gets its id
    name: str
    names: tuple[str, ...] = ()  # of its parameters
    kinds: tuple[tuple[int, ...], ...] = ()  # of access to each
    composite: bool = False  # it is made of other ops, which autograd would have turned it into
    idle: bool = False  # it touches no data
    allocates: bool = False  # and yet returns new memory
    opens: bool = False  # the ops inside it are recorded too
    picks: bool = False
    plain: bool = False  # it is one of PyTorch's own, with a schema
    random: bool = False
    counts: bool = False  # the shape of its result may depend on values
    needs_library: bool = False  # it calls cuFFT or cuSOLVER, which have no stand-ins
    copies: bool = True  # it may call memcpy or NCCL
    collective: bool = False
    tensor_first: bool = False
    precision: str = ""  # the switch that may make it run in TF32: "conv" or "matmul"
    distributed: bool = False
    conditional: bool = False  # its accesses depend on its other arguments


_schemas: dict[int, Schema] = {}  # by the op's id, since its hash is written in Python


@functools.cache
def has_kernel(op: Any, *keys: str) -> bool:
    return any(_private.has_kernel(op, key) for key in keys)


def _kinds(name: str, index: int, argument: Any) -> tuple[int, ...]:
    if argument.alias_info and argument.alias_info.is_write:
        return (WRITE,) if argument.is_out or name in _OVERWRITE else (READ, WRITE)
    if index == 0 and (name.endswith("_like") or name.startswith("new_") or name in _SHAPE_ONLY):
        return ()
    return () if argument.name == "self" and name in _SHAPE_OF_SELF else (READ,)


def _collective_kinds(name: str, argument: str) -> tuple[int, ...]:
    """The schemas of torch.distributed mark no writes."""
    if "barrier" in name:
        return ()
    if argument.startswith("output") or name.startswith("recv"):
        return (WRITE,)
    return (READ, WRITE) if argument == "tensors" and name != "send" else (READ,)


def _conditional_kinds(name: str, argument: str, values: dict[str, Any]) -> tuple[int, ...] | None:
    """None where the schema is right."""
    if name in _NORMS and argument.startswith("running_"):
        return (READ, WRITE) if values.get("training", True) else (READ,)
    if name in _FUSED_OPTIMIZERS and argument == "grads" and values.get("grad_scale") is None:
        return (READ,)  # only unscaled gradients are stored back
    if name in _SCALED_SUMS and argument == "self" and values.get("beta", 1) == 0:
        return ()
    if name == "convolution_backward" and argument in ("input", "weight"):
        return None if values["output_mask"][argument == "input"] else ()  # each is read for the other's gradient
    return () if argument == "noise" and not values.get("training") else None


def _needs_library(name: str) -> bool:
    if name.startswith(("_fft_", "_linalg_", "linalg_", "cholesky", "lu_", "_cholesky")):
        return not any(word in name for word in ("norm", "cross", "check_errors"))
    return name in ("geqrf", "ormqr", "triangular_solve")


def _read(op: Any) -> Schema:
    declared = _private.schema(op)
    if declared is None:
        return Schema(op, op.name(), composite=op.name().endswith("_rng_state"))
    space, name = declared.name.split("::")
    own, names = space in ("aten", "prims"), tuple(argument.name for argument in declared.arguments)
    known = name if own else ""  # an extension's op may have any name, and only its schema says what it does
    kinds = [_kinds(known, index, argument) for index, argument in enumerate(declared.arguments)]
    tags, functional = {tag.name for tag in op.tags}, own and not declared.is_mutable
    is_dynamic = "dynamic_output_shape" in tags and "ctc" not in name and not _needs_library(name)
    unseen = space in ("prim", "profiler")
    composite = not unseen and known not in _IDLE and _private.is_dispatched(op)
    return Schema(
        op,
        name if space == "aten" else name.strip("_") if "c10d" in space else f"{space}.{name}",
        names,
        tuple([_collective_kinds(name, argument) for argument in names] if space == "c10d" else kinds),
        composite and has_kernel(op, "CompositeImplicitAutograd") and not has_kernel(op, "CUDA", *GENERAL_KERNELS),
        idle=unseen or known in _IDLE or (own and op.is_view) or ("inplace_view" in tags and name != "resize_"),
        allocates=known in _ALLOCATES,
        opens=not own,
        picks=known in _PICKERS,
        plain=own,
        random="nondeterministic_seeded" in tags and "attention" not in name,
        counts=functional and (is_dynamic or name in _COUNT_NONZEROS),
        needs_library=functional and _needs_library(name),
        copies=known not in ("mm", "bmm") and ("pointwise" not in tags or name == "clone"),
        collective=space == "c10d" and "process_group" in names,
        tensor_first=bool(names) and str(declared.arguments[0].type) == "Tensor",
        precision="" if "pointwise" in tags else "conv" if "conv" in name or "cudnn_rnn" in name else "matmul",
        distributed="c10d" in space,
        conditional=known in _CONDITIONAL,
    )


def schema_of(op: Any) -> Schema:
    return _schemas.get(id(op)) or _schemas.setdefault(id(op), _read(op))


def by_name(schema: Schema, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    return dict(zip(schema.names, args), **kwargs)


def arguments(schema: Schema, args: Sequence[Any], kwargs: dict[str, Any]) -> Iterable[tuple[Any, tuple[int, ...]]]:
    """Each argument with its kinds of access."""
    if not schema.names:
        return [(value, (READ,)) for value in (*args, *kwargs.values())]
    if not kwargs and not schema.conditional:
        return zip(args, schema.kinds)
    values, found = by_name(schema, args, kwargs), []
    for name, kinds in zip(schema.names, schema.kinds):
        if name in values:
            actual = _conditional_kinds(schema.name, name, values) if schema.conditional else None
            found.append((values[name], kinds if actual is None else actual))
    return found
