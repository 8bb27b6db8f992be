"""Names streams after the program's variables, says where each was made, and logs the switches between them."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from . import _blocks, _frames, _host_calls, _private
from ._device import Device
from ._hooks import Function, around
from ._private import torch

_SEARCHES = 6  # for the variable of one stream

# By a stream's GPU and PyTorch's id for it: how many more times its variable may be looked for.
_unnamed: dict[tuple[int, int], int] = {}
# The same, to the stream. A weak reference to one can outlive it, and crashes PyTorch 2.11 at exit.
_made: dict[tuple[int, int], Any] = {}


def _variables(frame: FrameType) -> Iterator[tuple[str, Any]]:
    """What a frame can name, down to the items of its lists and the attributes of `self`."""
    variables = _frames.variables(frame)
    variables += [
        (f"self.{name}", value) for name, value in getattr(dict(variables).get("self"), "__dict__", {}).items()
    ]
    variables += list(frame.f_globals.items())
    yield from variables
    for name, value in variables:
        if type(value) in (list, tuple) and value and issubclass(type(value[0]), torch.Stream):
            yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))


def _look_for_name(device: Device, gpu: int, stack: _frames.Stack) -> None:
    """For a current stream that was not assigned to a variable at once, as in `a, b = Stream(), Stream()`."""
    key = (gpu, _private.current_stream_id(gpu))
    if not _unnamed.setdefault(key, _SEARCHES):
        return
    _unnamed[key] -= 1
    streams = (item for frame in stack.frames for item in _variables(frame) if issubclass(type(item[1]), torch.Stream))
    name = next((name for name, stream in streams if (stream.device_index, stream.stream_id) == key), None)
    if (
        not name and (made := _made.get(key)) is not None
    ):  # the line may reach it by a path, as in `state.streams["up"]`
        name = stack.names({id(made)}).get(id(made))
    if name:
        device.name_stream(_private.current_stream_handle(gpu), name, "")
        _unnamed[key] = 0


def note_current(device: Device, gpu: int, stack: _frames.Stack | None) -> None:
    """For each switch and each op, since a torch.Stream is made and entered in C++, and only its ops show it."""
    if _private.current_stream_handle(gpu):
        _blocks.switches_streams = True
        if stack and stack.is_direct:
            _look_for_name(device, gpu, stack)


def _is_leaving_with() -> bool:
    """Whether PyTorch switches streams because a `with` ends."""
    frame: FrameType | None = sys._getframe()
    while frame and not _frames.is_program(frame):
        if frame.f_code.co_name == "__exit__":
            return True
        frame = frame.f_back
    return False


def attach(device: Device) -> None:
    make = torch.cuda.Stream.__new__

    @functools.wraps(make)
    def new(cls: Any, *args: Any, **kwargs: Any) -> Any:
        stream = make(cls, *args, **kwargs)
        key = (stream.device_index, stream.stream_id)
        # PyTorch deals its streams out of a pool, so one may come again. It keeps its first name.
        if "stream_id" not in kwargs and key not in _unnamed:
            stack = _frames.Stack()
            name = stack.target(attributes=True) if stack.frames[:1] == [sys._getframe(1)] else ""
            device.name_stream(stream.cuda_stream, name, stack.at)
            _frames.stream_makers.add(stack.at.partition(":")[0])
            _unnamed[key], _made[key] = 0 if name else _SEARCHES, stream
        return stream

    _private.hide_from_compiler(new.__code__)
    torch.cuda.Stream.__new__ = staticmethod(new)

    @around(*_private.SET_STREAM)
    def set_stream(switch: Function, **stream: int) -> None:
        key = (stream["device_index"], stream["stream_id"])
        changes = _private.current_stream_id(key[0]) != key[1]
        _host_calls.count_stream_call()
        switch(**stream)
        if changes:
            stack = _frames.Stack()
            note_current(device, key[0], stack)
            device.host("restore_stream" if _is_leaving_with() else "set_stream", stack.at)
