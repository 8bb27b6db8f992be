"""Attaches the recorder to PyTorch."""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import getpass
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

from . import (
    _blocks,
    _collectives,
    _frames,
    _graph_values,
    _host_calls,
    _ops,
    _pinned,
    _private,
    _processes,
    _streams,
    _symm,
    _threads,
    _value_hooks,
)
from ._device import Device
from ._hooks import WRAPPER_CODE, Function, around
from ._world import attach as attach_world

_MOST_PAUSES_AT_EXIT = 2000

# PyTorch frees a mode that nothing else holds whenever it takes it off the stack, even for a moment.
_recorders: set[_ops.Recorder] = set()


def attach_compiler(_device: Device, rules: Any) -> None:
    """Keeps torch.compile out of this package, though not out of what it calls."""
    rules.add(__package__)


def _locate(device: Device, method: Function, *args: Any, **kwargs: Any) -> Any:
    """Gives the calls that a method makes its caller's stack."""
    with device.scope("", _frames.Stack().at, describes=False):
        return method(*args, **kwargs)


def _count(method: Function, *args: Any, **kwargs: Any) -> Any:
    _host_calls.count_stream_call()
    return method(*args, **kwargs)


def _separate_caches() -> None:
    """What the compiler tunes here rests on made-up times, and must not be used on a real GPU."""
    usual = os.path.join(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
    for variable, default in (("TORCHINDUCTOR_CACHE_DIR", usual), ("TRITON_CACHE_DIR", usual)):
        folder = os.environ.get(variable, default)
        os.environ[variable] = folder if "skew-virtual" in folder else os.path.join(folder, "skew-virtual")
    os.environ["TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE"] = os.environ["TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE"] = "0"


def _count_gpus() -> int:
    """NVML would count a machine's real GPUs, and once PyTorch has asked CUDA itself, a forked child cannot use it."""
    count = ctypes.c_int()
    ctypes.CDLL(None).cuDeviceGetCount(ctypes.byref(count))
    return count.value


def _stay_on(device: Device) -> None:
    """PyTorch turns modes off to print a tensor and the like, where the recorder must stay. It may leave the compiler."""
    disable = getattr(*_private.DISABLE_MODES)

    @contextlib.contextmanager
    def disable_others(compiling: bool) -> Iterator[Any]:
        with disable() as old, contextlib.ExitStack() as undo:
            for recorder in (mode for mode in old if isinstance(mode, _ops.Recorder)):
                if compiling:
                    device.assume("What torch.compile runs while it compiles is taken to touch only its own memory.")
                    device.begin("torch.compile", _frames.Stack().at, recorder.trace_thread)
                    undo.callback(device.end)
                else:
                    _private.push_mode(recorder)
                    undo.callback(_private.pop_mode)
            yield [mode for mode in old if not isinstance(mode, _ops.Recorder)]

    def disable_for_caller() -> Any:
        return disable_others(sys._getframe(1).f_globals.get("__name__", "").startswith(_private.COMPILER_MODULES))

    setattr(*_private.DISABLE_MODES, disable_for_caller)


def _autograd_is_running() -> bool:
    for thread in os.listdir("/proc/self/task"):
        # A thread may end at any moment.
        with (
            contextlib.suppress(FileNotFoundError, ProcessLookupError),
            open(f"/proc/self/task/{thread}/stat", "rb") as file,
        ):
            name, _, state = file.read().rpartition(b") ")
            if b"(pt_autograd" in name and not state.startswith(b"S"):
                return True
    return False


def _let_autograd_finish() -> None:
    """Autograd's thread lets go of the recorder only after `backward` has returned, and needs Python's lock for that.

    If it asks for the lock once Python is shutting down, the process aborts.
    """
    for _ in range(_MOST_PAUSES_AT_EXIT):
        time.sleep(0.001)
        if not _autograd_is_running():
            return


def _enter(device: Device) -> Callable[[], None]:
    """Starts to record this thread's ops, and returns what stops that."""
    recorder = _ops.Recorder(device)
    _recorders.add(recorder)
    # Unlike `with`, this leaves alone the flags that all threads share.
    _private.push_mode(recorder)
    return lambda: _recorders.discard(_private.pop_mode())


def attach(device: Device, torch: Any) -> None:
    if not torch.backends.cuda.is_built():
        return
    _separate_caches()
    os.environ["TORCHINDUCTOR_USE_FAST_TRITON_LAUNCHER"] = "0"  # it would launch from C, past _triton.py
    setattr(*_private.COUNT_BY_NVML, _count_gpus)
    _private.hide_from_compiler(_ops.Recorder.__torch_dispatch__.__code__)
    _private.hide_from_compiler(WRAPPER_CODE)
    _private.show_higher_order_ops(_ops.Recorder)

    device.start()
    attach_world(device)
    _enter(device)
    atexit.register(_let_autograd_finish)
    _threads.attach(device, lambda: _enter(device))
    _stay_on(device)
    _pinned.attach(device)
    _streams.attach(device)
    _blocks.attach(device)
    _graph_values.attach(device)
    located = [_private.SYNCHRONIZE, (torch.cuda.Stream, "synchronize")]
    located += [(torch.cuda.Event, name) for name in ("record", "wait", "synchronize")]
    located += [(torch.cuda.CUDAGraph, name) for name in ("capture_end", "replay")]
    if torch.distributed.is_available():
        located.append((torch.distributed.Work, "wait"))
        around(torch.distributed.Work, "wait")(_collectives.wait_and_finish)
        around(*_private.end_coalescing())(functools.partial(_locate, device))
        _processes.attach_stores(device, torch.distributed)
    for owner, name in located:
        around(owner, name)(functools.partial(_locate, device))
        around(owner, name)(_count)
    around(*_private.EMPTY_CACHE)(functools.partial(_locate, device))
    _value_hooks.attach(device)
    _symm.attach(device)
    _host_calls.attach(device)
