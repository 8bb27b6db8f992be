"""Every private name of PyTorch that the recorder leans on, and what differs between its releases.

No other file of the package may use one, so a new release that moves a name is mended here alone.
"""

from __future__ import annotations

import functools
import importlib
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

torch: Any = importlib.import_module("torch")
_C = torch._C


class DispatchMode(torch.utils._python_dispatch.TorchDispatchMode):  # type: ignore[misc]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """PyTorch's way to hide a mode from the compiler imports the compiler, for seconds. See `hide_from_compiler`."""
        return False


# The stack of dispatch modes.
NO_DISPATCH = _C._disabled_torch_dispatch_impl  # the __torch_dispatch__ of a plain tensor
mode_count = _C._len_torch_dispatch_stack
push_mode = _C._push_on_torch_dispatch_stack
without_modes = _C._DisableTorchDispatch

negated_view = torch._neg_view
base_of = operator.attrgetter("_base")  # the tensor that a view is of, or None
current_stream_handle = _C._cuda_getCurrentRawStream

# What torch.jit.trace is tracing on this thread, or None.
jit_trace = _C._get_tracing_state
set_jit_trace = _C._set_tracing_state

next_sequence_number = _C._autograd._get_sequence_nr  # that this thread will give a node of autograd's graph
# Backward passes are numbered as they begin. It is -1 outside one.
backward_pass = _C._current_graph_task_id

# The functions that the recorder wraps, each as its owner and its name.
DISABLE_MODES = (torch.utils._python_dispatch, "_disable_current_modes")
SET_STREAM = (_C, "_cuda_setStream")
SLEEP = (_C, "_cuda_sleep")
SYNCHRONIZE = (_C, "_cuda_synchronize")
EMPTY_CACHE = (_C, "_cuda_emptyCache")
COUNT_BY_NVML = (torch.cuda, "_device_count_nvml")
PICKLE_TENSOR = (torch.Tensor, "_reduce_ex_internal")
COMPILE_CONTEXT = (importlib.import_module("torch._guards"), "compile_context")
RESET_PEAK_MEMORY = (_C, "_cuda_resetPeakMemoryStats")
TUNING_METHODS = ("autotune_to_one_config", "coordinate_descent_tuning")  # of inductor's CachingAutotuner

# The code of the frames that call a module, and an optimizer's step.
MODULE_CALL: CodeType = torch.nn.Module._wrapped_call_impl.__code__
OPTIMIZER_STEP: CodeType = torch.optim.Optimizer.profile_hook_step(lambda: None).__code__

# The module that prints tensors, and those whose frames lie between a program's call and the recorder.
PRINTING_MODULE = "torch._tensor_str"
DISPATCH_MODULES = ("torch._ops", "torch._compile", "torch._dynamo.eval_frame", "torch.utils._device")

# The modules of torch.compile.
COMPILER_MODULES = ("torch._dynamo.", "torch._inductor.", "torch._functorch.", "torch._export.")


def pop_mode() -> Any:
    return _C._pop_torch_dispatch_stack(None)


def is_tracing() -> bool:
    """Whether tensors are fake, or ops are being traced."""
    keys = _C._TorchDispatchModeKey
    return any(_C._get_dispatch_mode(key) for key in (keys.FAKE, keys.PROXY, keys.FUNCTIONAL))


def running_node_number() -> int | None:
    """The sequence number of the node that a backward pass is running on this thread."""
    node = _C._current_autograd_node()
    return None if node is None else int(node._sequence_nr())


def pool_switches() -> list[tuple[Any, str]]:
    """The functions that begin and end allocating from a private pool, under each name that they are called by."""
    names = [name for name in dir(_C) if name.startswith(("_cuda_beginAllocate", "_cuda_endAllocate"))]
    return [(owner, name) for owner in (_C, torch.cuda.memory) for name in names if hasattr(owner, name)]


def backend_name(group: Any, device: Any) -> str:
    """Such as "nccl": what a process group uses for tensors of this device."""
    return str(group._get_backend(device).name())


def tensor_comparison() -> tuple[Any, str]:
    """The method by which torch.testing.assert_close compares the values of two tensors."""
    return torch.testing._comparison.TensorLikePair, "_compare_values"


def hide_from_compiler(code: CodeType) -> None:
    """Between its graphs, torch.compile would otherwise compile the recorder's own frames."""
    frames = _C._dynamo.eval_frame
    if hasattr(frames, "set_code_exec_strategy"):
        frames.set_code_exec_strategy(
            code, frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
        )
    else:  # before 2.7
        frames.skip_code(code)


def show_higher_order_ops(kind: Any) -> None:
    """Before 2.9, a mode cannot ask to see all of them, and each needs a rule for the mode's class."""
    if hasattr(DispatchMode, "supports_higher_order_operators"):
        return
    dispatch = torch._ops.HigherOrderOperator.dispatch

    def dispatch_with_rule(op: Any, /, *args: Any, **kwargs: Any) -> Any:
        op.python_key_table[kind] = lambda mode, /, *args, **kwargs: mode.__torch_dispatch__(op, (), args, kwargs)
        return dispatch(op, *args, **kwargs)

    hide_from_compiler(dispatch_with_rule.__code__)
    torch._ops.HigherOrderOperator.dispatch = dispatch_with_rule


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
    if schema(op) is None:  # a higher-order op that runs another with a saved random state, for a recomputation
        return op.py_kernels[_C.DispatchKey.BackendSelect]  # type: ignore[no-any-return]
    return lambda *args, **kwargs: op._op_dk(_C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def backend_kernel(op: Any, backend: str) -> Callable[..., Any]:
    """Runs the op's kernel for "CPU" or "CUDA", past all that the dispatcher would do first."""
    return lambda *args, **kwargs: op.redispatch(_C.DispatchKeySet(getattr(_C.DispatchKey, backend)), *args, **kwargs)


def is_plain(value: Any) -> bool:
    """Whether it is a tensor that holds its own data, unlike a DTensor or a fake one."""
    kind: Any = type(value)
    return issubclass(kind, torch.Tensor) and kind.__torch_dispatch__ is NO_DISPATCH


def has_data(tensor: Any) -> bool:
    return _C._has_storage(tensor) and not tensor._is_zerotensor()


def alias(tensor: Any) -> Any:
    """A tensor over the same memory, which does not keep that memory from being freed."""
    storage = tensor.untyped_storage()
    borrowed = _C._construct_storage_from_data_pointer(storage.data_ptr(), tensor.device, storage.nbytes())
    empty = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
    return empty.set_(borrowed, tensor.storage_offset(), tensor.shape, tensor.stride())


def coo_parts(tensor: Any) -> tuple[Any, Any]:
    """The indices and values of a sparse tensor, which need not be coalesced."""
    return tensor._indices(), tensor._values()


def current_stream_id(device_index: int) -> int:
    return int(_C._cuda_getCurrentStream(device_index)[0])


def synchronize_unwrapped(stream: Any) -> None:
    """Stream.synchronize, without what the recorder wraps around it."""
    _C._CudaStreamBase.synchronize(stream)


def uses_tf32(kind: str) -> bool:
    """For "conv" or "matmul". From 2.9 there is a new set of switches, and once that is used the old cannot be read."""
    backend = torch.backends.cudnn if kind == "conv" else torch.backends.cuda.matmul
    if not hasattr(torch.backends, "fp32_precision"):
        return bool(backend.allow_tf32)
    return bool((backend.conv if kind == "conv" else backend).fp32_precision == "tf32")


# Its answer changes whenever that of `uses_tf32` does, and it is quicker.
tf32_switch: Callable[[str], Any] = uses_tf32
if hasattr(_C, "_get_fp32_precision_getter"):
    tf32_switch = functools.partial(_C._get_fp32_precision_getter, "cuda")


def make_process_group() -> tuple[Any, str]:
    """The function through which init_process_group and new_group make every group."""
    return torch.distributed.distributed_c10d, "_new_process_group_helper"


def end_coalescing() -> tuple[Any, str]:
    """The method that ends a batch of collectives. From 2.16, the batch's sends and receives reach NCCL only there."""
    return torch.distributed.ProcessGroup, "_end_coalescing"


def set_group_backend_name(group: Any, name: Any) -> None:
    """What torch.distributed.get_backend answers for the group."""
    groups = torch.distributed.distributed_c10d._world.pg_map
    groups[group] = (name, groups[group][1])


def group_backend(group: Any, device_type: str) -> Any:
    return group._get_backend(torch.device(device_type))


def symmetric_memory() -> Any:
    """The class of the handles that a rendezvous gives."""
    return _C._distributed_c10d._SymmetricMemory


def work_of_future(future: Any) -> Any:
    return _C._distributed_c10d._create_work_from_future(future)
