"""Attaches the recorder to PyTorch, Triton, JAX, NumPy and multiprocessing as the program imports them."""

from __future__ import annotations

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from . import _device

# A module, and the function of ours to call with it once it has been imported.
_HOOKS = {
    "jaxlib": ("_jax", "attach_jaxlib"),
    "jax._src.hardware_utils": ("_jax", "attach_hardware"),
    "jax_plugins.xla_cuda12": ("_jax", "attach_plugin"),
    "jax_plugins.xla_cuda13": ("_jax", "attach_plugin"),
    "numpy": ("_plain_arrays", "attach"),
    "torch": ("_torch", "attach"),
    "torch._dynamo.trace_rules": ("_torch", "attach_compiler"),
    "multiprocessing.queues": ("_processes", "attach_queues"),
    "multiprocessing.synchronize": ("_processes", "attach_semaphores"),
    "triton.compiler.compiler": ("_triton", "attach_compiler"),
    "torch._inductor.runtime.triton_heuristics": ("_host_calls", "attach_inductor"),
    "triton.backends": ("_triton", "attach_driver"),
    "torch._inductor.runtime.static_cuda_launcher": ("_triton", "attach_static_launcher"),
    "torch._inductor.runtime.static_triton_launcher": ("_triton", "attach_static_launcher"),
    "vllm": ("_vllm", "attach"),
    "vllm.v1.engine.core": ("_vllm", "attach_shutdown"),
    "vllm.v1.executor.multiproc_executor": ("_vllm", "attach_shutdown"),
    "vllm.v1.worker.gpu.sample.sampler": ("_vllm", "attach_sampler"),
    "vllm.v1.worker.gpu_model_runner": ("_vllm", "attach_output"),
    "vllm.v1.worker.gpu.async_utils": ("_vllm", "attach_output"),
    "vllm._custom_ops": ("_vllm", "attach_all_reduce"),
    "vllm.distributed.device_communicators.flashinfer_all_reduce": ("_vllm", "attach_flashinfer"),
    "torch.distributed.launcher.api": ("_world", "attach_launcher"),
}


def _attach(name: str, module: ModuleType) -> None:
    device = _device.load()
    if not device:
        return
    file, function = _HOOKS[name]
    try:
        getattr(importlib.import_module(f"{__package__}.{file}"), function)(device, module)
    except (AttributeError, ImportError, KeyError, TypeError) as error:
        why = f"this version of {name} is not one that the recorder knows ({error})"
        print(f"skew: {why}", file=sys.stderr)
        device.gap(why)


class _Finder:
    def find_spec(self, name: str, path: Any, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _HOOKS:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == name:
                    _attach(name, module)

            loader.exec_module = execute_and_attach
        return spec


def install() -> None:
    sys.meta_path.insert(0, _Finder())
