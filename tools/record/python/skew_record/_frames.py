"""Where a call comes from, and what the program calls its tensors there.

A stack keeps the program's own frames, and those of libraries that may manage streams. PyTorch's plumbing and generated
code are left out, so that the innermost frame is one that a person would look at.
"""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import os
import re
import sys
from _thread import get_ident
from types import CodeType, FrameType

_FRAMES_OF_EACH_KIND = 3
_MOST_VARIABLES = 500

_OWN = os.path.dirname(__file__) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_PLUMBING = re.compile(
    r"(?:triton|numpy)/|torch/(?!distributed/(?:fsdp|pipelining|algorithms|checkpoint|_composable|optim)/"
    r"|nn/parallel/|_inductor/cudagraph_trees)"
)


_waiting: dict[int, int] = {}


@functools.cache
def _classify(path: str) -> tuple[str, bool] | None:
    """The name to show for a file and whether it is the program's own, or None to leave it out."""
    if (
        path.startswith(_OWN)
        or "skew-virtual" in path
        or (path.startswith("<") and path not in ("<string>", "<stdin>"))
    ):
        return None
    if installed := _INSTALLED.fullmatch(path):
        return None if _PLUMBING.match(installed[1]) else (installed[1], False)
    if path.startswith(_STANDARD):
        return None
    here = os.getcwd() + os.sep
    return path[len(here) :] if path.startswith(here) else os.path.basename(path), True


def is_program(frame: FrameType) -> bool:
    """Whether the frame is neither Python's own nor PyTorch's plumbing."""
    return _classify(frame.f_code.co_filename) is not None


@functools.lru_cache(maxsize=4096)
def _function(code: CodeType) -> str:
    """Such as "Net.forward". A lambda or a comprehension counts as the function around it."""
    parts = getattr(code, "co_qualname", code.co_name).split(".")  # Python 3.10 has only the last part
    return ".".join(part for part in parts if not part.startswith("<")) or "<module>"


def _kept_frames(frame: FrameType | None) -> list[tuple[str, FrameType]]:
    kept = []
    counts = [0, 0]
    while frame and counts[True] < _FRAMES_OF_EACH_KIND:
        path = frame.f_code.co_filename
        place = None if path == "<string>" and frame.f_globals.get("__name__") != "__main__" else _classify(path)
        if place and counts[place[1]] < _FRAMES_OF_EACH_KIND:
            counts[place[1]] += 1
            kept.append((f"{place[0]}:{frame.f_lineno} in {_function(frame.f_code)}", frame))
        frame = frame.f_back
    return kept


@functools.lru_cache(maxsize=1024)
def _stores(code: CodeType) -> tuple[list[int], list[str]]:
    """The offset of each instruction, and the variable that it assigns to, or ""."""
    offsets, variables = [], []
    for step in dis.get_instructions(code):
        stores = step.opname.startswith(("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF"))
        offsets.append(step.offset)
        variables.append((step.argval[0] if isinstance(step.argval, tuple) else step.argval) if stores else "")
    return offsets, variables


class Stack:
    """The caller's. Autograd's threads have no frames of their own, and use those of the thread that waits for them.

    That is `thread`, or else the one that this thread last named.
    """

    def __init__(self, thread: int = 0) -> None:
        kept = _kept_frames(sys._getframe(1))
        if thread:
            _waiting[get_ident()] = thread
        if not kept:
            kept = _kept_frames(sys._current_frames().get(_waiting.get(get_ident(), 0)))
        self.at = "\n".join(place for place, _ in kept)
        self._frame = kept[0][1] if kept else None

    def target(self) -> str:
        """The variable that the innermost frame is about to assign its call's result to, or ""."""
        if not self._frame:
            return ""
        offsets, variables = _stores(self._frame.f_code)
        following = bisect.bisect_right(offsets, self._frame.f_lasti)
        return variables[following] if following < len(variables) else ""

    def names(self, wanted: set[int]) -> dict[int, str]:
        """The variables of the innermost frame that hold the objects with these ids."""
        if not self._frame or not wanted:
            return {}
        variables = self._frame.f_locals
        items = list(variables.items()) if len(variables) < _MOST_VARIABLES else []
        # Before Python 3.13 this is a copy that the frame keeps, which would keep deleted tensors alive.
        if type(variables) is dict and self._frame.f_code.co_flags & inspect.CO_OPTIMIZED and not sys.gettrace():
            variables.clear()
        return {id(value): name for name, value in reversed(items) if id(value) in wanted}
