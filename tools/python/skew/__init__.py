"""What `pip install` gives: the `skew` program with its recorder, and a plugin for pytest."""

import os
import shutil
import signal
import sys
from pathlib import Path


def program() -> str:
    """The path of the `skew` program. It lies in this package, unless the package is used from a checkout."""
    path = shutil.which("skew", path=Path(__file__).parent / "bin") or shutil.which("skew")
    if not path:
        raise FileNotFoundError("the `skew` program is not installed; run `pip install` on skew's checkout")
    return path


def main() -> None:
    """Becomes the `skew` program."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin" / "skew", ["skew", *sys.argv[1:]])
