"""`pytest --skew` records each test in a process of its own, and gives each its own verdict. See docs/ci.md.

The pytest that the user starts only directs and reports. A test module may use the GPU as it is imported, so the tests
are collected under the recorder too.
"""

from __future__ import annotations

import os

import pytest

from . import _director, _recorded


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("skew", "checking GPU tests for races, with no GPU")
    group.addoption("--skew", action="store_true", help="Record each test on virtual GPUs, and check its trace")
    group.addoption("--skew-record", default="", metavar="FLAGS", help="More flags for `skew record`")
    group.addoption("--skew-check", default="", metavar="FLAGS", help="More flags for `skew check`")
    group.addoption("--skew-traces", metavar="FOLDER", help="Keep the traces there")
    group.addoption("--skew-jobs", type=int, default=1, metavar="N", help="Record so many tests at once")


def pytest_configure(config: pytest.Config) -> None:
    if not config.getoption("skew"):
        return
    if config.getoption("numprocesses", None) or config.getoption("skew_jobs") < 1:
        raise pytest.UsageError("with --skew, ask for parallel tests with --skew-jobs N, where N is 1 or more")
    if task := os.environ.pop(_recorded.TASK_VARIABLE, None):
        config.pluginmanager.register(_recorded.RecordedSession(config, task))
    else:
        config.pluginmanager.register(_director.Director(config))
