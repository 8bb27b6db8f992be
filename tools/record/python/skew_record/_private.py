"""Every private name of PyTorch that the recorder leans on, and what differs between its releases.

No other file of the package may use one, so a new release that moves a name is mended here alone.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable
from types import CodeType
from typing import Any

torch: Any = importlib.import_module("torch")
_C = torch._C

# The stack of dispatch modes.
DispatchMode: Any = torch.utils._python_dispatch.TorchDispatchMode
NO_DISPATCH = _C._disabled_torch_dispatch_impl  # the __torch_dispatch__ of a plain tensor
mode_count = _C._len_torch_dispatch_stack
push_mode = _C._push_on_torch_dispatch_stack
without_modes = _C._DisableTorchDispatch

has_storage = _C._has_storage

# The functions that the recorder wraps, each as its owner and its name.
DISABLE_MODES = (torch.utils._python_dispatch, "_disable_current_modes")
SET_STREAM = (_C, "_cuda_setStream")
SYNCHRONIZE = (_C, "_cuda_synchronize")
COUNT_BY_NVML = (torch.cuda, "_device_count_nvml")
PICKLE_TENSOR = (torch.Tensor, "_reduce_ex_internal")

# The modules of torch.compile.
COMPILER_MODULES = ("torch._dynamo.", "torch._inductor.", "torch._functorch.", "torch._export.")


def pop_mode() -> Any:
    return _C._pop_torch_dispatch_stack(None)


def is_tracing() -> bool:
    """Whether tensors are fake, or ops are being traced."""
    keys = _C._TorchDispatchModeKey
    return any(_C._get_dispatch_mode(key) for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL))


def hide_from_compiler(code: CodeType) -> None:
    """Between its graphs, torch.compile would otherwise compile the recorder's own frames."""
    frames = _C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        frames.set_code_exec_strategy(
            code, frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        )
    else:  # before 2.7
        frames.skip_code(code)


def schema(op: Any) -> Any:
    """None for a higher-order op."""
    return getattr(op, "_schema", None)


def overload_packet(op: Any) -> Any:
    return getattr(op, "_overloadpacket", None)


def is_dispatched(op: Any) -> bool:
    return bool(_C._dispatch_has_kernel(op.name()))


def has_kernel(op: Any, key: str) -> bool:
    return bool(_C._dispatch_has_kernel_for_dispatch_key(op.name(), key))


def composite_kernel(op: Any) -> Callable[..., Any]:
    """Runs the op as the other ops that it is made of."""
    return lambda *args, **kwargs: op._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def backend_kernel(op: Any, backend: str) -> Callable[..., Any]:
    """Runs the op's kernel for "CPU" or "CUDA", past all that the dispatcher would do first."""
    return lambda *args, **kwargs: op.redispatch(_C.DispatchKeySet(getattr(_C.DispatchKey, backend)), *args, **kwargs)


def has_data(tensor: Any) -> bool:
    return not tensor._is_zerotensor() and has_storage(tensor)


def coo_parts(tensor: Any) -> tuple[Any, Any]:
    """The indices and values of a sparse tensor, which need not be coalesced."""
    return tensor._indices(), tensor._values()


def current_stream_id(device_index: int) -> int:
    return int(_C._cuda_getCurrentStream(device_index)[0])


def synchronize_unwrapped(stream: Any) -> None:
    """Stream.synchronize, without what the recorder wraps around it."""
    _C._CudaStreamBase.synchronize(stream)


def uses_tf32(convolution: bool) -> bool:
    """From 2.9 there are two sets of switches, and reading the old set fails once a program has used the new."""
    backend = torch.backends.cudnn if convolution else torch.backends.cuda.matmul
    if not hasattr(torch.backends, "fp32_precision"):
        return bool(backend.allow_tf32)
    return bool((backend.conv if convolution else backend).fp32_precision == "tf32")
