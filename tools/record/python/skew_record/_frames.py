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
from typing import Any

_FRAMES_OF_EACH_KIND = 3
_MOST_VARIABLES = 500

_OWN = os.path.dirname(__file__) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_PLUMBING = re.compile(
    r"(?:triton|numpy)/|torch/(?!distributed/(?:fsdp|pipelining|algorithms|checkpoint|_composable|optim)/"
    r"|nn/parallel/|_inductor/cudagraph_trees)"
)
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")

# By a thread's identity: the thread that waits for it in `backward`, and the program's line that started it.
_waiting: dict[int, int] = {}
_started_at: dict[int, str] = {}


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


def is_own(frame: FrameType) -> bool:
    """Whether the frame is of the program itself, and of no library."""
    place = _classify(frame.f_code.co_filename)
    return place is not None and place[1]


def is_recorder(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_OWN)


class _Code:
    """What a stack shows of one function."""

    def __init__(self, frame: FrameType) -> None:
        self.code = code = frame.f_code  # held, so that no other code gets its id
        generated = code.co_filename == "<string>" and frame.f_globals.get("__name__") != "__main__"
        self.file, self.is_own = (not generated and _classify(code.co_filename)) or ("", False)
        # Such as "Net.forward". A lambda or a comprehension counts as the function around it.
        parts = getattr(code, "co_qualname", code.co_name).split(".")  # Python 3.10 has only the last part
        self.function = ".".join(part for part in parts if not part.startswith("<")) or "<module>"
        self.places: dict[int, str] = {}  # by the offset of an instruction


_codes: dict[int, _Code] = {}


@functools.lru_cache(maxsize=4096)
def marked_backward(at: str) -> str:
    """The stack of a forward op, as the start of that of an op which computes its gradient."""
    return "\n".join(f"{place} (backward)" for place in at.split("\n"))


def _stores(code: CodeType) -> tuple[list[int], list[str]]:
    """The offset of each instruction, and the variable or attribute that it assigns a call's result to, or ""."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    targets = []
    for step, following in zip(steps, [*steps[1:], steps[-1]]):
        name = step.argval[0] if isinstance(step.argval, tuple) and step.argval else step.argval
        if step.opname.startswith(_STORES):
            # Python may store the two halves of `a, b = f(), g()` in either order.
            targets.append("" if following.opname.startswith(_STORES) or "FAST_STORE" in step.opname else name)
        else:
            sets_attribute = step.opname.startswith(_LOADS) and following.opname == "STORE_ATTR"
            targets.append(f"{name}.{following.argval}" if sets_attribute else "")
    return [step.offset for step in steps], targets


_stores_by_code: dict[int, tuple[list[int], list[str]]] = {}


def variables(frame: FrameType) -> list[tuple[str, Any]]:
    """A frame's variables, or none if it has very many."""
    found = frame.f_locals
    items = list(found.items()) if len(found) < _MOST_VARIABLES else []
    # Before Python 3.13 this is a copy that the frame keeps, which would keep deleted tensors alive.
    if type(found) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED and not sys.gettrace():
        found.clear()
    return items


def note_thread_start(at: str) -> None:
    """A thread that runs none of the program's own code shows where it was started."""
    _started_at[get_ident()] = at
    _waiting.pop(get_ident(), None)  # of an ended thread with the same identity


class Stack:
    """The caller's. Autograd's threads go on with the frames of the thread that waits for them.

    That is `thread`, or else the one that this thread last named.
    """

    def __init__(self, thread: int = 0) -> None:
        self.frames: list[FrameType] = []
        self._places: list[str] = []
        self._libraries, self._own = 0, 0
        self.own = ""  # the innermost place in the program's own code
        self._add(sys._getframe(1))
        self.is_direct = bool(self.frames)  # whether this thread has frames to show
        ident = get_ident()
        if thread:
            _waiting[ident] = thread
        if not self._own and (waiting := _waiting.get(ident, ident)) != ident:
            self._add(sys._current_frames().get(waiting))
        if not self._own and _started_at.get(ident):
            self.own = _started_at[ident]
            self._places.append(self.own)
        self.at = "\n".join(self._places)

    def _add(self, frame: FrameType | None) -> None:
        while frame and self._own < _FRAMES_OF_EACH_KIND:
            code = _codes.get(id(frame.f_code)) or _codes.setdefault(id(frame.f_code), _Code(frame))
            if code.file and (code.is_own or self._libraries < _FRAMES_OF_EACH_KIND):
                place = code.places.get(frame.f_lasti)
                if not place:
                    place = code.places[frame.f_lasti] = f"{code.file}:{frame.f_lineno} in {code.function}"
                self._own += code.is_own
                self._libraries += not code.is_own
                self.own = self.own or (place if code.is_own else "")
                self._places.append(place)
                self.frames.append(frame)
            frame = frame.f_back

    def summary(self) -> str:
        """The innermost place, and the program's own if that is another."""
        innermost = self._places[0] if self._places else "a place in PyTorch"
        return f"{innermost}, from {self.own}" if self.own and self.own != innermost else innermost

    def target(self, attributes: bool = False) -> str:
        """The variable that the innermost frame is about to assign its call's result to, or ""."""
        if not self.is_direct:
            return ""
        frame = self.frames[0]
        if id(frame.f_code) not in _stores_by_code:
            _stores_by_code[id(frame.f_code)] = _stores(frame.f_code)
        offsets, targets = _stores_by_code[id(frame.f_code)]
        following = bisect.bisect_right(offsets, frame.f_lasti)
        target = targets[following] if following < len(targets) else ""
        return target if attributes or "." not in target else ""

    def names(self, wanted: set[int]) -> dict[int, str]:
        """The variables of the innermost frame that hold the objects with these ids."""
        if not self.frames or not wanted:
            return {}
        return {id(value): name for name, value in reversed(variables(self.frames[0])) if id(value) in wanted}
