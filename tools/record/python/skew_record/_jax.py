"""Leads JAX's CUDA plugin to the virtual device, and has XLA dump what it compiles. device/xla.h does the rest."""

from __future__ import annotations

import ctypes
import os
import sys
import tempfile
from types import ModuleType

from ._device import Device
from ._libraries import DEVICE_PATH, stand_in_for

_ONE_SHOT = "xla_gpu_unsupported_use_all_reduce_one_shot_kernel"


def attach_jaxlib(device: Device, jaxlib: ModuleType) -> None:
    """Its extensions open the runtime as they are imported."""
    stand_in_for("libcudart.*")


def attach_hardware(device: Device, hardware_utils: ModuleType) -> None:
    """JAX looks for a file such as /dev/nvidia0 before it tries CUDA."""
    hardware_utils.has_visible_nvidia_gpu = lambda: True  # type: ignore[attr-defined]


def attach_plugin(device: Device, plugin: ModuleType) -> None:
    """JAX imports its plugin when it first needs a device, which is after the program has set its XLA_FLAGS."""
    stand_in_for("lib*")
    dump = tempfile.mkdtemp(prefix="xla-", dir=os.environ["SKEW_RECORD_FOLDER"])
    # Of two flags with one name, XLA keeps the later.
    ours = f"--xla_dump_to='{dump}' --xla_dump_hlo_as_text --xla_dump_hlo_module_re=.* --xla_gpu_autotune_level=0"
    ours += " --xla_gpu_enable_cub_radix_sort=false"  # the dump does not tell what CUB's kernels touch
    release, theirs = sys.modules["jax"].__version_info__, os.getenv("XLA_FLAGS", "")
    # A graph's own loops and branches would need kernels to run, so the host carries them out.
    if release >= (0, 5) and "xla_gpu_enable_command_buffer" not in theirs:
        ours += " --xla_gpu_enable_command_buffer=-CONDITIONAL,-WHILE"
    # XLA's own all-reduce has no PTX, so it could touch any memory. JAX 0.12 does not choose it for the virtual GPUs.
    if (0, 7) <= release < (0, 12) and _ONE_SHOT not in theirs:
        ours += f" --{_ONE_SHOT}=false"
    os.environ["XLA_FLAGS"] = f"{theirs} {ours}".strip()
    os.environ["NVTX_INJECTION64_PATH"] = DEVICE_PATH
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    # XLA's allocator fills a table of a thirty-second of what it reserves, which would be 2 GiB of RAM for each GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # A program from the cache is not dumped, and one compiled here must not reach a real GPU.
    sys.modules["jax"].config.update("jax_enable_compilation_cache", False)
    ctypes.CDLL(None).skew_python_start_xla(os.fsencode(dump))
