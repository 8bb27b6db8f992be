"""Where a call comes from, and what the program calls its tensors there.

A stack keeps the program's own frames, and those of libraries that may manage streams. PyTorch's plumbing and generated
code are left out, so that the innermost frame is one that a person would look at.
"""

from __future__ import annotations

import bisect
import dis
import functools
import inspect
import itertools
import linecache
import os
import re
import sys
from _thread import get_ident
from collections import deque
from types import CodeType, FrameType, ModuleType
from typing import Any

_FRAMES_OF_EACH_KIND = 3
_MOST_VARIABLES = 500
_LONGEST_NAME = 47  # that the device takes

_OWN = os.path.dirname(__file__) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_PLUMBING = re.compile(
    r"(?:triton|numpy)/|torch/(?!distributed/(?:fsdp|pipelining|algorithms|checkpoint|_composable|optim)/"
    r"|nn/parallel/|_inductor/cudagraph_trees)"
)
_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")
_LOADS = ("LOAD_FAST", "LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF")
# Such as `self.buffers[slot]` or `parameter.grad`.
_PATH = re.compile(r"(?<![\w.\])])([A-Za-z_]\w*)((?:\.[A-Za-z_]\w*|\[(?:-?\d+|[A-Za-z_]\w*|\"\w+\"|'\w+')\])*)")
_PATH_STEP = re.compile(r"\.\w+|\[[^\]]+\]")

# By a thread's identity: the thread that waits for it in `backward`, and the program's line that started it.
_waiting: dict[int, int] = {}
_started_at: dict[int, str] = {}
# The files that have made a stream. The cure for its races belongs there, however many wrappers lie in between.
stream_makers: set[str] = set()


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


def is_own_file(path: str) -> bool:
    """Whether the file is of the program itself, and of no library."""
    place = _classify(path)
    return place is not None and place[1]


def is_own(frame: FrameType) -> bool:
    return is_own_file(frame.f_code.co_filename)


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
        self.paths: dict[int, list[tuple[str, list[str]]]] = {}  # likewise
        self.targets: dict[int, str] = {}  # likewise

    @functools.cached_property
    def stores(self) -> tuple[list[int], list[str]]:
        return _stores(self.code)

    def paths_at(self, frame: FrameType) -> list[tuple[str, list[str]]]:
        """What the lines of the frame's call mention: each variable, with the attributes and items taken of it."""
        if frame.f_lasti not in self.paths:
            first = last = frame.f_lineno
            if sys.version_info >= (3, 11):
                last = next(itertools.islice(self.code.co_positions(), frame.f_lasti // 2, None))[1] or first
            text = "".join(linecache.getlines(self.code.co_filename)[first - 1 : min(last, first + 8)])
            known = {*self.code.co_names, *self.code.co_varnames, *self.code.co_freevars, *self.code.co_cellvars}
            found = dict.fromkeys(_PATH.findall(text))
            self.paths[frame.f_lasti] = [(root, _PATH_STEP.findall(rest)) for root, rest in found if root in known]
        return self.paths[frame.f_lasti]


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


def _local(frame: FrameType) -> dict[str, Any]:
    found = frame.f_locals
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return found
    copy = dict(found)
    # Before Python 3.13 it is a copy that the frame keeps, which would keep deleted tensors alive.
    if type(found) is dict and not sys.gettrace():
        found.clear()
    return copy


def variables(frame: FrameType) -> list[tuple[str, Any]]:
    """A frame's variables, or none if it has very many."""
    found = _local(frame)
    return list(found.items()) if len(found) < _MOST_VARIABLES else []


def _follow(value: Any, step: str, local: dict[str, Any]) -> Any:
    """An attribute or an item, as far as it can be had without running any of the program's code. Else None."""
    kind = type(value)
    if step[0] == "[":
        if kind not in (list, tuple, dict, deque):
            return None
        text = step[1:-1]
        key = text[1:-1] if text[0] in "'\"" else local.get(text) if text.isidentifier() else int(text)
        if kind is dict:
            return value.get(key) if type(key) in (int, str) else None
        return value[key] if type(key) is int and -len(value) <= key < len(value) else None
    if kind is ModuleType or not kind.__dictoffset__:
        return None
    try:
        attributes, name = object.__getattribute__(value, "__dict__"), step[1:]
    except AttributeError:  # a type written in C may keep its attributes to itself
        return None
    if name in attributes:
        return attributes[name]
    if name == "grad" and kind.__name__ == "Parameter":
        return value.grad
    for table in ("_parameters", "_buffers", "_modules") if "_modules" in attributes else ():  # of an nn.Module
        if name in attributes[table]:
            return attributes[table][name]
    return None


def _add_names(frame: FrameType, wanted: set[int], names: dict[int, str]) -> None:
    """Moves from `wanted` to `names` what the frame can name, by what its line mentions first."""
    local, code = _local(frame), _codes[id(frame.f_code)]
    for name, steps in code.paths.get(frame.f_lasti) or code.paths_at(frame):
        value = local[name] if name in local else frame.f_globals.get(name)
        for step in steps:
            if id(value) in wanted or (value := _follow(value, step, local)) is None:
                break
            name += step
        if (key := id(value)) in wanted and len(name) <= _LONGEST_NAME:
            names[key] = name
            wanted.remove(key)
            if not wanted:
                return
    if len(local) < _MOST_VARIABLES and not wanted.isdisjoint(map(id, local.values())):
        for name, value in local.items():
            if id(value) in wanted and len(name) <= _LONGEST_NAME:
                names[id(value)] = name
                wanted.remove(id(value))


def note_thread_start(at: str) -> None:
    """A thread that runs none of the program's own code shows where it was started."""
    _started_at[get_ident()] = at
    _waiting.pop(get_ident(), None)  # of an ended thread with the same identity


def _is_wanted(file: str, places: list[str]) -> bool:
    return file in stream_makers and not any(place.startswith(file) for place in places)


class Stack:
    """The caller's. Autograd's threads go on with the frames of the thread that waits for them.

    That is `thread`, or else the one that this thread last named.
    """

    __slots__ = ("_own_frame", "at", "frames", "is_direct", "own")

    def __init__(self, thread: int = 0, frame: FrameType | None = None) -> None:
        """It begins at `frame`, by default the caller's."""
        self.frames: list[FrameType] = []
        self.own = ""  # the innermost place in the program's own code
        self._own_frame: FrameType | None = None
        places: list[str] = []
        own = self._add(frame or sys._getframe(1), places, 0)
        self.is_direct = bool(places)  # whether this thread has frames to show
        ident = get_ident()
        if thread:
            _waiting[ident] = thread
        if (waiting := _waiting.get(ident, ident)) != ident:
            self._add(sys._current_frames().get(waiting), places, own)
        if not self.own and _started_at.get(ident):
            self.own = _started_at[ident]
            places.append(self.own)
        self.at = "\n".join(places)

    def _add(self, frame: FrameType | None, places: list[str], own: int) -> int:
        """Returns how many of the places are the program's own. `own` is how many were so before."""
        libraries = len(places) - own
        while frame and own < _FRAMES_OF_EACH_KIND:
            code = _codes.get(id(frame.f_code)) or _codes.setdefault(id(frame.f_code), _Code(frame))
            if code.file and (code.is_own or libraries < _FRAMES_OF_EACH_KIND or _is_wanted(code.file, places)):
                place = code.places.get(frame.f_lasti)
                if not place:
                    place = code.places[frame.f_lasti] = f"{code.file}:{frame.f_lineno} in {code.function}"
                if not code.is_own:
                    libraries += 1
                elif (own := own + 1) == 1:
                    self.own, self._own_frame = place, frame
                places.append(place)
                self.frames.append(frame)
            frame = frame.f_back
        return own

    def summary(self) -> str:
        """The innermost place, and the program's own if that is another."""
        innermost = self.at.partition("\n")[0] or "a place in PyTorch"
        return f"{innermost}, from {self.own}" if self.own and self.own != innermost else innermost

    def target(self, attributes: bool = False) -> str:
        """The variable that the innermost frame is about to assign its call's result to, or ""."""
        if not self.is_direct:
            return ""
        frame = self.frames[0]
        code = _codes[id(frame.f_code)]
        if (target := code.targets.get(frame.f_lasti)) is None:
            offsets, targets = code.stores
            following = bisect.bisect_right(offsets, frame.f_lasti)
            target = code.targets[frame.f_lasti] = targets[following] if following < len(targets) else ""
        return target if attributes or "." not in target else ""

    def names(self, wanted: set[int]) -> dict[int, str]:
        """What the program calls the objects with these ids, or else what the innermost library calls them.

        It uses `wanted` up.
        """
        names: dict[int, str] = {}
        if wanted and self._own_frame:
            _add_names(self._own_frame, wanted, names)
        if wanted and self.frames and self.frames[0] is not self._own_frame:
            _add_names(self.frames[0], wanted, names)
        return names
