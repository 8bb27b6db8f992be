"""A call of an op, with the tensors that are in its arguments."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _schemas
from ._device import WRITE
from ._operands import Operand
from ._private import coo_parts, has_data, is_plain, torch

# A tensor, and the kinds of access to it.
Use = tuple[Any, tuple[int, ...]]

_PLAIN = {int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}
_TENSOR, _STRIDED = torch.Tensor, torch.strided


@dataclass(slots=True)
class Call:
    op: Any
    schema: _schemas.Schema
    args: Sequence[Any]
    kwargs: dict[str, Any]
    used: list[Use]
    form: list[Any]  # all that its cost depends on, but for the layouts of its tensors
    where: Any = None  # the CUDA device
    uses_host: bool = False  # one of its tensors is not on a GPU

    def values(self) -> dict[str, Any]:
        return _schemas.by_name(self.schema, self.args, self.kwargs)


def parts_of(tensor: Any) -> Sequence[Any]:
    """The strided tensors that hold a nested or a sparse one's data."""
    if tensor.is_nested:
        return (tensor.values(),)
    if tensor.layout is torch.sparse_coo:
        return coo_parts(tensor)
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    if tensor.layout in (torch.sparse_csc, torch.sparse_bsc):
        return tensor.ccol_indices(), tensor.row_indices(), tensor.values()
    return ()


def _scan(value: Any, kinds: tuple[int, ...], used: list[Use]) -> Any:
    """Adds a value's tensors to `used`, and returns its form. Of a float, which may change with every step, that is only
    whether it is 0.
    """
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is _TENSOR or is_plain(value):
        if value.layout is _STRIDED and not value.is_nested and has_data(value):
            used.append((value, kinds))
            return _TENSOR
        used += [(part, kinds) for part in parts_of(value)]
        return object()  # which equals no other
    if isinstance(value, (list, tuple)):
        return tuple([_scan(item, kinds, used) for item in value])
    return value == 0 if isinstance(value, float) else kind


def of(op: Any, schema: _schemas.Schema, args: Sequence[Any], kwargs: dict[str, Any]) -> Call:
    used: list[Use] = []
    form: list[Any] = [schema, *kwargs]
    for value, kinds in _schemas.arguments(schema, args, kwargs):
        form.append(_scan(value, kinds, used))
    where, uses_host = None, False
    for tensor, _ in used:
        if not tensor.is_cuda:
            uses_host = True
        elif where is None:
            where = tensor.device
    if where is None and isinstance(asked := kwargs.get("device"), torch.device) and asked.type == "cuda":
        where = torch.device("cuda", torch.cuda.current_device()) if asked.index is None else asked
    return Call(op, schema, args, kwargs, used, form, where, uses_host)


def made_in(result: Any, operands: Sequence[Operand] = ()) -> list[Operand]:
    """The tensors of a result that lie in new memory."""
    found: list[Use] = []
    _scan(result, (WRITE,), found)
    old = set()
    for operand in operands:
        old.add(id(operand.tensor))  # no id is a tensor's address
        if operand.kinds:
            old.add(operand.start)
    made = []
    for tensor, kinds in found:
        if id(tensor) not in old and (operand := Operand(tensor, kinds)).start not in old:
            made.append(operand)
    return made
