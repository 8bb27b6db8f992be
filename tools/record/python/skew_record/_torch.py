"""Attaches the recorder to PyTorch."""

from __future__ import annotations

import contextlib
import functools
import getpass
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any

from . import _frames, _ops, _pinned, _threads
from ._device import Device

_COMPILER = ("torch._dynamo.", "torch._inductor.", "torch._functorch.", "torch._export.")

# PyTorch frees a mode that nothing else holds whenever it takes it off the stack, even for a moment.
_recorders: set[_ops.Recorder] = set()


def _hide_from_compiler(torch: Any, function: Any) -> None:
    """Between its graphs, torch.compile would otherwise compile the recorder's own frames."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def attach_compiler(_device: Device, rules: Any) -> None:
    """The same for the rest of the package, though not for what it calls."""
    rules.add(__package__)


def _locate(device: Device, torch: Any, owner: Any, name: str) -> None:
    """Gives the calls that a method makes its caller's stack."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def located(*args: Any, **kwargs: Any) -> Any:
        device.begin("", _frames.Stack().at, describes=False)
        try:
            return method(*args, **kwargs)
        finally:
            device.end()

    _hide_from_compiler(torch, located)
    setattr(owner, name, located)


def _mark_stream_switches(device: Device, torch: Any) -> None:
    switch = torch._C._cuda_setStream

    def set_stream(**stream: int) -> None:
        if torch._C._cuda_getCurrentStream(stream["device_index"])[0] != stream["stream_id"]:
            device.host("set_stream", _frames.Stack().at, [])
        switch(**stream)

    _hide_from_compiler(torch, set_stream)
    torch._C._cuda_setStream = set_stream


def _excuse_capture_prologue(device: Device, torch: Any) -> None:
    """Before a capture PyTorch writes a random seed on the capturing stream, and writes it again for each replay, with no
    wait between. Only the time that a capture takes keeps the two apart, and no program is expected to do more.
    """
    begin = torch.cuda.CUDAGraph.capture_begin

    @functools.wraps(begin)
    def capture_begin(*args: Any, **kwargs: Any) -> None:
        device.assume("PyTorch's write of a graph's random seed is taken to end before the graph is first replayed.")
        device.begin("capture_begin", _frames.Stack().at)
        try:
            with torch._C._DisableTorchDispatch():
                begin(*args, **kwargs)
        finally:
            device.end()

    torch.cuda.CUDAGraph.capture_begin = capture_begin


def _separate_caches() -> None:
    """What the compiler tunes here rests on made-up times, and must not be used on a real GPU."""
    usual = os.path.join(tempfile.gettempdir(), f"torchinductor_{getpass.getuser()}")
    for variable, default in (("TORCHINDUCTOR_CACHE_DIR", usual), ("TRITON_CACHE_DIR", usual)):
        folder = os.environ.get(variable, default)
        os.environ[variable] = folder if "skew-virtual" in folder else os.path.join(folder, "skew-virtual")
    os.environ["TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE"] = os.environ["TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE"] = "0"


def _stay_on(device: Device, torch: Any) -> None:
    """PyTorch turns modes off to print a tensor and the like, where the recorder must stay. It may leave the compiler."""
    modes = torch.utils._python_dispatch
    disable = modes._disable_current_modes

    @contextlib.contextmanager
    def disable_others(compiling: bool) -> Iterator[Any]:
        with disable() as old, contextlib.ExitStack() as undo:
            for recorder in (mode for mode in old if isinstance(mode, _ops.Recorder)):
                if compiling:
                    device.assume("What torch.compile runs while it compiles is taken to touch only its own memory.")
                    device.begin("torch.compile", _frames.Stack().at, recorder.lane)
                    undo.callback(device.end)
                else:
                    torch._C._push_on_torch_dispatch_stack(recorder)
                    undo.callback(torch._C._pop_torch_dispatch_stack, None)
            yield [mode for mode in old if not isinstance(mode, _ops.Recorder)]

    def disable_for_caller() -> Any:
        return disable_others(sys._getframe(1).f_globals.get("__name__", "").startswith(_COMPILER))

    modes._disable_current_modes = disable_for_caller


def _enter(device: Device, torch: Any) -> Callable[[], None]:
    """Starts to record this thread's ops, and returns what stops that."""
    recorder = _ops.Recorder(device)
    _recorders.add(recorder)
    # Unlike `with`, this leaves alone the flags that all threads share.
    torch._C._push_on_torch_dispatch_stack(recorder)
    return lambda: _recorders.discard(torch._C._pop_torch_dispatch_stack(None))


def attach(device: Device, torch: Any) -> None:
    if not torch.backends.cuda.is_built():
        return
    _separate_caches()
    torch.cuda._device_count_nvml = lambda: -1  # NVML would count a machine's real GPUs
    _hide_from_compiler(torch, _ops.Recorder.__torch_dispatch__)

    device.start()
    _enter(device, torch)
    _threads.attach(device, lambda: _enter(device, torch))
    _stay_on(device, torch)
    _pinned.attach(device, torch)
    _mark_stream_switches(device, torch)
    _excuse_capture_prologue(device, torch)
    located = {
        torch.cuda.Stream: ("synchronize",),
        torch.cuda.Event: ("record", "wait", "synchronize"),
        torch.cuda.CUDAGraph: ("capture_end", "replay"),
        torch._C: ("_cuda_synchronize",),
    }
    if torch.distributed.is_available():
        located[torch.distributed.Work] = ("wait",)
    for owner, names in located.items():
        for name in names:
            _locate(device, torch, owner, name)
