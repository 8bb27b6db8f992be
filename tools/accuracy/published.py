"""The rows of a table of published training runs."""

import csv
from pathlib import Path

Row = dict[str, str]


def read_rows(path: Path) -> list[Row]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def keys_of(row: Row) -> dict[str, str]:
    """A row's settings, with the workload's keys by their short names."""
    return dict(setting.removeprefix("work.").split("=") for setting in row["settings"].split())
