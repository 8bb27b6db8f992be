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

# It knows one GPU, so a signal is an event to it, and a copy or a collective is a kernel.
EVENT_CALLS = dict.fromkeys(("record", "signal"), "_handle_event_record") | dict.fromkeys(
    ("wait", "wait_signal"), "_handle_event_wait"
)


def calls_of(handler: Any, records: list[dict[str, Any]]) -> list[Callable[[], object]]:
    """The handler's call for each op of the loop, with its arguments built beforehand."""
    numbers: dict[str, int] = {}

    def number(name: str, create: Callable[[int], None]) -> int:
        if name not in numbers:
            numbers[name] = len(numbers) + 1
            create(numbers[name])
        return numbers[name]

    def buffers(record: dict[str, Any], keys: tuple[str, str]) -> set[int]:
        regions = [*record.get(keys[0], []), *([record[keys[1]]] if keys[1] in record else [])]
        names = (region if isinstance(region, str) else region["buf"] for region in regions)
        return {number(name, handler._handle_memory_allocation) for name in names}

    calls: list[Callable[[], object]] = []
    for record in records:
        if "stream" not in record:
            continue
        stream = number(record["stream"], handler._handle_stream_creation)
        if record["op"] in EVENT_CALLS:
            event = number(record.get("event") or record["flag"], handler._handle_event_creation)
            calls.append(partial(getattr(handler, EVENT_CALLS[record["op"]]), event, stream))
        else:
            reads, writes = buffers(record, ("reads", "src")), buffers(record, ("writes", "dst"))
            aliases: dict[int, list[str]] = {pointer: [] for pointer in reads | writes}
            launch = partial(
                handler._handle_kernel_launch, stream, reads - writes, writes, writes, record["op"], aliases
            )
            calls.append(launch)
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
