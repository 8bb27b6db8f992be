"""Lists the source lines where a made-up value leaves a tensor to decide a branch or a size.

An integer or a boolean always counts. A float counts if its line compares it, tests it or rounds it, or stores it in a
variable to which another line of the function does that. One that is only printed or added up does not.
"""

from __future__ import annotations

import dis
import functools
import sys
from collections import defaultdict
from types import CodeType, FrameType
from typing import Any

from . import _frames, _private
from ._device import Device

_SUBCLASS_FRAMES = 4
_SIZING = {"int", "round", "ceil", "floor", "range", "bool"}


@functools.lru_cache(maxsize=256)
def _deciding_lines(code: CodeType) -> set[int]:
    """The lines whose values reach a comparison, a jump or a size."""
    loads: dict[int, set[str]] = defaultdict(set)
    stores: dict[int, set[str]] = defaultdict(set)
    deciding, line = set(), 0
    starts = dict(dis.findlinestarts(code))
    for step in dis.get_instructions(code):
        line = starts.get(step.offset) or line
        names = set(step.argval if isinstance(step.argval, tuple) else [step.argval]) if step.arg is not None else set()
        if step.opname.startswith("STORE_"):
            stores[line] |= names
        elif step.opname.startswith("LOAD_") and step.opname != "LOAD_CONST":
            loads[line] |= names
        if step.opname == "COMPARE_OP" or ("JUMP" in step.opname and "_IF_" in step.opname) or loads[line] & _SIZING:
            deciding.add(line)
    while True:
        needed = set().union(*(loads[line] for line in deciding))
        if not (more := {line for line, names in stores.items() if names & needed} - deciding):
            return deciding
        deciding |= more


def _callers() -> list[FrameType]:
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not _frames.is_recorder(frame) and frame.f_globals.get("__name__") not in _private.DISPATCH_MODULES:
            frames.append(frame)
        frame = frame.f_back
    return frames


def note(device: Device, is_float: bool = False) -> None:
    """A made-up value is being handed to the program, or shapes a tensor."""
    callers = _callers()
    if any(frame.f_globals.get("__name__") == _private.PRINTING_MODULE for frame in callers):
        return
    # A tensor subclass, such as DTensor, only hands the value on.
    subclasses = [
        at for at, frame in enumerate(callers[:_SUBCLASS_FRAMES]) if frame.f_code.co_name == "__torch_dispatch__"
    ]
    callers = callers[subclasses[-1] + 1 :] if subclasses else callers
    if is_float and callers and callers[0].f_lineno not in _deciding_lines(callers[0].f_code):
        return
    device.assume(f"A made-up value decided a branch or a size at {_frames.Stack().summary()}.")


def answer(device: Device, name: str, value: Any) -> Any:
    """The plain result of an op on made-up values. A program that compares two such tensors expects them to agree."""
    note(device, isinstance(value, (float, complex)))
    return True if name in ("equal", "allclose") else value
