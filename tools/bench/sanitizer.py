"""Feeds a trace of one loop to the handler of PyTorch's stream sanitizer, and prints the CPU seconds that an op takes.

usage: sanitizer.py TRACE STEPS
"""

import importlib
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any


def calls_of(handler: Any, records: list[dict[str, Any]]) -> list[Callable[[], object]]:
    """The handler's call for each op of the loop, with its arguments built beforehand."""
    numbers: dict[str, int] = {}

    def number(name: str, create: Callable[[int], None]) -> int:
        if name not in numbers:
            numbers[name] = len(numbers) + 1
            create(numbers[name])
        return numbers[name]

    calls: list[Callable[[], object]] = []
    for record in records:
        if record.get("op") not in ("kernel", "record", "wait"):
            continue
        stream = number(record["stream"], handler._handle_stream_creation)
        if record["op"] == "kernel":
            reads, writes = (
                {number(name, handler._handle_memory_allocation) for name in record[key]} for key in ("reads", "writes")
            )
            aliases: dict[int, list[str]] = {pointer: [] for pointer in reads | writes}
            calls.append(partial(handler._handle_kernel_launch, stream, reads, writes, writes, record["name"], aliases))
        else:
            event = number(record["event"], handler._handle_event_creation)
            calls.append(partial(getattr(handler, f"_handle_event_{record['op']}"), event, stream))
    return calls


def main() -> None:
    handler = importlib.import_module("torch.cuda._sanitizer").EventHandler()
    calls = calls_of(handler, [json.loads(line) for line in Path(sys.argv[1]).read_text().splitlines()])
    steps, began = int(sys.argv[2]), time.process_time()
    for _ in range(steps):
        for call in calls:
            if call():
                sys.exit("the sanitizer found a race")
    print((time.process_time() - began) / (steps * len(calls)))


if __name__ == "__main__":
    main()
