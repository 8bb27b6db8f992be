"""Counts what PyTorch does on the host, and finds the module and the step that an op belongs to.

A trace gets counts and no times, so it is the same on any machine and under any load. All is read from the stack and
from autograd, since a hook on modules or optimizers would change what torch.compile makes of them.
"""

from __future__ import annotations

import atexit
import bisect
import collections
import contextlib
import functools
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from . import _device, _memory, _private
from ._private import torch

_LIBRARIES = {"matmul": "blas", "attention": "dnn", "convolution": "dnn"}


class _Thread(threading.local):
    def __init__(self) -> None:
        self.counts: collections.Counter[str] = collections.Counter()
        self.modules: list[int] = []  # the ids of those that the last op was in, the outermost first
        self.module = ""
        self.graph = (0, 0)  # the id of the frame of the compiled graph that it was in, and the place in that
        self.sequence = _private.next_sequence_number()
        self.backward_pass = -1
        self.stepping = False
        self.left_out = 0


class _Callers(NamedTuple):
    modules: list[Any]  # the outermost first
    optimizer: Any
    graph: FrameType | None


_thread = _Thread()
_paths: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_roots: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()
# Autograd numbers its nodes as it makes them. From each of these numbers on, they were made for the module beside it.
_first_nodes: list[int] = []
_node_modules: list[str] = []
# The optimizer whose steps are the program's. Where there are several, it is the first to step.
_leader: list[weakref.ref[Any]] = []


def _callers() -> _Callers:
    modules, optimizer, graph = [], None, None
    frame: FrameType | None = sys._getframe(2)
    while frame:
        code = frame.f_code
        if code is _private.MODULE_CALL:
            modules.append(frame.f_locals["self"])
        elif code is _private.OPTIMIZER_STEP:
            optimizer = frame.f_locals["args"][0]
        elif code.co_name == "call" and "skew-virtual" in code.co_filename:
            graph = frame
        frame = frame.f_back
    return _Callers(modules[::-1], optimizer, graph)


def _module_name(modules: list[Any]) -> str:
    """Such as "Net.layers.0.up (Linear)"."""
    root = modules[0]
    if root not in _paths:
        kind = type(root).__name__
        name = next(name for n in range(1, len(_roots) + 2) if (name := f"{kind}#{n}" if n > 1 else kind) not in _roots)
        _roots[name] = root
        _paths.update((module, path) for path, module in root.named_modules(prefix=name))
    known = next(module for module in reversed(modules) if module in _paths)
    return f"{_paths[known]} ({type(modules[-1]).__name__})"


def _end_step() -> None:
    if _thread.stepping and (device := _device.load()):
        _thread.stepping = False
        device.begin("end of step", "")
        device.end(on_host=True, work={"step": True})
        _memory.write_peak(device)


def _follow_optimizer(optimizer: Any) -> None:
    if optimizer is not None and not (_leader and _leader[0]()):
        _leader[:] = [weakref.ref(optimizer)]
    if optimizer is None or optimizer is not _leader[0]():
        _end_step()
    else:
        _thread.stepping = True


def _follow_modules(callers: _Callers) -> None:
    ids = list(map(id, callers.modules))
    if ids != _thread.modules or not ids:
        _thread.counts["modules"] += len(set(ids).difference(_thread.modules))
        _thread.modules = ids
        named = callers.modules and all(type(module).__hash__ for module in callers.modules)
        _thread.module = _module_name(callers.modules) if named else ""
    if not ids and callers.optimizer is not None:
        _thread.module = f"{type(callers.optimizer).__name__}.step"


def _follow_autograd() -> None:
    sequence, node = _private.next_sequence_number(), _private.running_node_number()
    if sequence > _thread.sequence:
        _thread.counts["nodes"] += sequence - _thread.sequence
        if node is None and _node_modules[-1:] != [_thread.module] and _first_nodes[-1:] <= [_thread.sequence]:
            _first_nodes.append(_thread.sequence)
            _node_modules.append(_thread.module)
        _thread.sequence = sequence
    if node is not None:
        _thread.counts["backward"] += 1
        _thread.counts["passes"] += _private.backward_pass() > _thread.backward_pass
        _thread.backward_pass = max(_private.backward_pass(), _thread.backward_pass)
        # The nodes that accumulate gradients have the largest number there is, and belong to no module.
        if not _thread.modules and _first_nodes and _first_nodes[0] <= node < 2**63:
            _thread.module = _node_modules[bisect.bisect_right(_first_nodes, node) - 1]


def count_launch() -> None:
    """Counts a kernel that is launched past the dispatcher."""
    if _thread.left_out:
        return
    callers = _callers()
    _follow_optimizer(callers.optimizer)
    _follow_modules(callers)
    _follow_autograd()
    _thread.counts["ops"] += 1
    graph = (id(callers.graph), callers.graph.f_lasti) if callers.graph else (0, 0)
    _thread.counts["compiled"] += callers.graph is not None
    _thread.counts["graphs"] += callers.graph is not None and (graph[0] != _thread.graph[0] or graph < _thread.graph)
    _thread.graph = graph


def count(op: Any, idle: bool, args: tuple[Any, ...]) -> None:
    """Counts an op that is about to run. An `idle` one touches no data."""
    if _thread.left_out:
        return
    count_launch()
    counts = _thread.counts
    listed = [item for value in args if isinstance(value, (list, tuple)) for item in value]
    counts["tensors"] += sum(isinstance(item, torch.Tensor) for item in listed)
    on_host = [value.is_cpu for value in (*args, *listed) if isinstance(value, torch.Tensor)]
    counts["eager"] += not idle and not (on_host and all(on_host))
    counts["collectives"] += "c10d" in op.name()


def count_stream_call() -> None:
    if not _thread.left_out:
        _thread.counts.update(("ops", "streams"))


def take(kind: str) -> dict[str, Any]:
    """The fields of the kernel that the last op counted has launched. `kind` is that of its shape."""
    if _thread.left_out or not _thread.counts["ops"]:
        return {}
    if kind in _LIBRARIES:
        _thread.counts[_LIBRARIES[kind]] += 1
    counts, _thread.counts = dict(+_thread.counts), collections.Counter()
    return {"host_calls": counts, **({"module": _thread.module} if _thread.module else {})}


@contextlib.contextmanager
def _left_out(device: _device.Device) -> Iterator[None]:
    """Keeps the block's work, its memory and its calls out of the trace."""
    _thread.left_out += 1
    if _thread.left_out == 1:
        _memory.suspend()
        device.table.pause(1)
    before = _private.next_sequence_number()
    try:
        yield
    finally:
        _thread.left_out -= 1
        if not _thread.left_out:
            _thread.sequence += _private.next_sequence_number() - before
            device.table.pause(0)
            _memory.resume()


def _leave_out(device: _device.Device, owner: Any, name: str) -> None:
    function: Callable[..., Any] = getattr(owner, name)

    @functools.wraps(function)
    def left_out(*args: Any, **kwargs: Any) -> Any:
        with _left_out(device):
            return function(*args, **kwargs)

    _private.hide_from_compiler(left_out.__code__)
    setattr(owner, name, left_out)


def attach_inductor(device: _device.Device, heuristics: Any) -> None:
    """How much is tuned depends on a cache, and none of it is the program's work."""
    for name in _private.TUNING_METHODS:
        _leave_out(device, heuristics.CachingAutotuner, name)


def attach(device: _device.Device) -> None:
    compile_context = getattr(*_private.COMPILE_CONTEXT)

    @contextlib.contextmanager
    def compiling(context: Any) -> Iterator[Any]:
        with _left_out(device), compile_context(context) as entered:
            yield entered

    setattr(*_private.COMPILE_CONTEXT, compiling)
    _memory.attach(device)
    atexit.register(_end_step)
