"""NumPy's functions that give a plain array over any memory, which would hide what is later done to pinned memory.

They are replaced as NumPy is imported, so that libraries which know them by identity, such as Numba, meet only one form.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from ._device import Device

_MAKERS = ("asarray", "asanyarray", "ascontiguousarray", "frombuffer", "from_dlpack")

# What calls such a function in the program's place, once PyTorch has been imported. See _pinned.py.
watch: Callable[..., Any] | None = None


class _Maker:
    """Like the built-in function that it replaces, it does not become a method when a class holds it."""

    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function)
        self.__module__, self.function = "numpy", function

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        if watch and args:
            caller = sys._getframe(1).f_globals.get("__name__") or ""
            if not caller.startswith("numpy.") or "ctypeslib" in caller:  # NumPy's own code needs plain arrays
                return watch(self.function, *args, **options)
        return self.function(*args, **options)

    def __reduce__(self) -> str:
        return str(self.function.__name__)


def attach(_device: Device, numpy: Any) -> None:
    for name in _MAKERS:
        if hasattr(numpy, name):
            setattr(numpy, name, _Maker(getattr(numpy, name)))
