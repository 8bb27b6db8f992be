"""The virtual device's files, for programs that open NVIDIA's libraries by name."""

from __future__ import annotations

import ctypes
import glob
import os

_HOME = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
DEVICE_PATH = os.path.join(_HOME, "libcuda.so.1")


def stand_in_for(pattern: str) -> None:
    """A library that is already loaded is what any later search for its name finds."""
    for path in sorted(glob.glob(os.path.join(glob.escape(_HOME), "xla", pattern))):
        ctypes.CDLL(path)
