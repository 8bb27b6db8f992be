"""Python runs this at start-up under `skew record`, which puts this folder first on its path."""

import importlib.machinery
import importlib.util
import os
import sys


def _run_the_next_sitecustomize() -> None:
    """Runs the file that this one hides, if there is one."""
    here = os.path.dirname(os.path.realpath(__file__))
    others = [folder for folder in sys.path if os.path.realpath(folder) != here]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "SKEW_RECORD_FOLDER" in os.environ:
    from skew_record import _inject

    _inject.install()
_run_the_next_sitecustomize()
