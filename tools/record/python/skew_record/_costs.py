"""The fields from which an op's kernel is timed, as JSON. Programs repeat their ops, so those of each form are kept."""

from __future__ import annotations

import functools
from typing import Any

from . import _host_calls, _private, _work
from ._device import members_of
from ._private import torch
from ._values import Call

_MOST_FORMS = 1 << 15
_PLAIN = {int, bool, str, type(None), torch.dtype, torch.device, torch.layout, torch.memory_format}

# By an op's form: its fields, and the kind of its shape.
_known: dict[Any, tuple[str, str]] = {}


def _form(values: Any) -> tuple[Any, ...]:
    """All that a cost depends on. Of a float, which may change with every step, that is only whether it is 0."""
    form: list[Any] = []
    for value in values:
        if type(value) in _PLAIN:
            form.append(value)
        elif isinstance(value, torch.Tensor):
            if value.layout is torch.strided and not value.is_nested:
                form.append((value.dtype, value.shape, value.stride(), value.is_cuda))
            else:
                form.append(object())  # which equals no other
        elif isinstance(value, (list, tuple)):
            form.append(_form(value))
        else:
            form.append(value == 0 if isinstance(value, float) else type(value))
    return tuple(form)


@functools.lru_cache(maxsize=_MOST_FORMS)
def _host_fields(counts: tuple[tuple[str, int], ...], module: str | None) -> str:
    return members_of({"host_calls": dict(counts), **({"module": module} if module else {})})


def fields(call: Call, result: Any) -> str:
    op, schema, args, kwargs, _, _ = call
    precision = _private.tf32_switch("conv" in schema.name) if schema.multiplies else None
    form = (id(op), precision, *kwargs, _form((*args, *kwargs.values(), result)))
    known = _known.get(form)
    if known is None:
        if len(_known) >= _MOST_FORMS:
            _known.clear()
        work = _work.of(op, schema.name, call.values(), (args, kwargs), result)
        known = _known[form] = members_of(work), work.get("shape", {}).get("kind", "")
    if not (host := _host_calls.take(known[1])):
        return known[0]
    calls = _host_fields(tuple(host["host_calls"].items()), host.get("module"))
    return f"{known[0]},{calls}" if known[0] else calls
