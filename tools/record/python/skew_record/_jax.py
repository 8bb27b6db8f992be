"""Leads JAX's CUDA plugin to the virtual device, and has XLA dump what it compiles. device/xla.h does the rest."""

from __future__ import annotations

import ctypes
import glob
import os
import sys
import tempfile
from types import ModuleType

from ._device import Device

_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))


def _stand_in_for(pattern: str) -> None:
    """A library that is already loaded is what any later search for its name finds."""
    for path in sorted(glob.glob(os.path.join(glob.escape(_HOME), "xla", pattern))):
        ctypes.CDLL(path)


def attach_jaxlib(device: Device, jaxlib: ModuleType) -> None:
    """Its extensions open the runtime as they are imported."""
    _stand_in_for("libcudart.*")


def attach_hardware(device: Device, hardware_utils: ModuleType) -> None:
    """JAX looks for a file such as /dev/nvidia0 before it tries CUDA."""
    hardware_utils.has_visible_nvidia_gpu = lambda: True  # type: ignore[attr-defined]


def attach_plugin(device: Device, plugin: ModuleType) -> None:
    """JAX imports its plugin when it first needs a device, which is after the program has set its XLA_FLAGS."""
    _stand_in_for("lib*")
    dump = tempfile.mkdtemp(prefix="xla-", dir=os.environ["SKEW_RECORD_FOLDER"])
    # Of two flags with one name, XLA keeps the later.
    ours = f"--xla_dump_to='{dump}' --xla_dump_hlo_as_text --xla_dump_hlo_module_re=.* --xla_gpu_autotune_level=0"
    os.environ["XLA_FLAGS"] = f"{os.environ.get('XLA_FLAGS', '')} {ours}".strip()
    os.environ["NVTX_INJECTION64_PATH"] = os.path.join(_HOME, "libcuda.so.1")
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    # XLA's allocator fills a table of a thirty-second of what it reserves, which would be 2 GiB of RAM for each GPU.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # A program from the cache is not dumped, and one compiled here must not reach a real GPU.
    sys.modules["jax"].config.update("jax_enable_compilation_cache", False)
    ctypes.CDLL(None).skew_python_start_xla(os.fsencode(dump))
