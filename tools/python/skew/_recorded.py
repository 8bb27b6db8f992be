"""The side of the plugin that runs under the recorder. It lists the tests, or runs one, and logs what pytest reports."""

from __future__ import annotations

import json
from typing import Any

import pytest

# It holds JSON: `log`, the file to write, and for one test its `nodeid` and `path`.
TASK_VARIABLE = "SKEW_PYTEST_TASK"


class RecordedSession:
    def __init__(self, config: pytest.Config, task: str) -> None:
        self._config, self._task = config, json.loads(task)
        if "nodeid" in self._task:
            config.args[:] = [self._task["path"]]
        else:
            config.option.collectonly = True

    def _log(self, **entry: Any) -> None:
        with open(self._task["log"], "a", encoding="utf-8") as log:
            print(json.dumps(entry, default=str), file=log)

    def _log_report(self, report: pytest.CollectReport | pytest.TestReport) -> None:
        self._log(report=self._config.hook.pytest_report_to_serializable(config=self._config, report=report))

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if "nodeid" in self._task:
            items[:] = [item for item in items if item.nodeid == self._task["nodeid"]][:1]

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        for item in session.items if "nodeid" not in self._task else []:
            self._log(test={"nodeid": item.nodeid, "path": str(item.path), "location": item.location})

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if not report.passed and "nodeid" not in self._task:
            self._log_report(report)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._log_report(report)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """A failed test leaves a whole trace of what it did. Any other status would make its races uncertain."""
        self._log(status=int(session.exitstatus))
        if session.exitstatus == pytest.ExitCode.TESTS_FAILED:
            session.exitstatus = pytest.ExitCode.OK
