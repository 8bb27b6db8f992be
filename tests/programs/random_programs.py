"""Runs seeded random PyTorch programs one after another, and writes for each the trace that its calls mean.

usage: random_programs.py SEED COUNT FOLDER

FOLDER gets programN.py and programN.jsonl. The trace is written from PyTorch's and CUDA's documented rules, with nothing
of the recorder in it. suite.py gives it to the checker's twin, and compares the answer with that for the recording.
"""

import json
import random
import sys
from pathlib import Path

import numpy
import torch

STREAMS, EVENTS, TENSORS, SIDE, ITEM = 3, 2, 3, 4, 4  # the twin takes buffers of at most 64 bytes
HOST, CAPTURING = "host", STREAMS


def stream_name(number):
    return f"s{number}" if number else "default"


def kernel(reads=(), writes=(), atomics=()):
    return {"op": "kernel", "us": 1, "reads": list(reads), "writes": list(writes), "atomics": list(atomics)}


def host(reads=(), writes=()):
    return {"op": "host", "us": 1, "reads": list(reads), "writes": list(writes)}


class Program:
    """Its lines of Python, and the ops of the trace that each line stands for."""

    def __init__(self, chance):
        self.chance, self.lines, self.has_graph = chance, [], False
        self.ops = [{"skew": 1, "ranks": 1}]
        for kind, space in (("gpu", "device"), ("pinned", "pinned")):
            self.ops += [
                {"op": "alloc", "buf": f"{kind}{n}", "bytes": SIDE * SIDE * ITEM, "space": space}
                for n in range(TENSORS)
            ]

    def part(self, kind, rows, columns):
        """A view of a tensor as source text, and as a region."""
        number = self.chance.randrange(TENSORS)
        top, left = (self.chance.randrange(SIDE - size + 1) for size in (rows, columns))
        region = {"buf": f"{kind}{number}", "offset": (top * SIDE + left) * ITEM, "bytes": columns * ITEM}
        text = f"{kind}[{number}][{top}:{top + rows}, {left}:{left + columns}]"
        return text, region | {"count": rows, "stride": SIDE * ITEM}

    def add(self, place, text, *ops):
        self.lines.append(text if place == HOST else f"with torch.cuda.stream(streams[{place}]): {text}")
        where = {} if place == HOST else {"stream": stream_name(place)}
        self.ops += [where | op | {"at": str(len(self.lines))} for op in ops]

    def kernels(self):
        """Calls that can be captured too, each with its ops."""
        shape = (self.chance.randint(1, 2), self.chance.randint(1, SIDE))
        (a, in_a), (b, in_b) = self.part("gpu", *shape), self.part("gpu", *shape)
        calls = [
            (f"{a}.mul_(2)", kernel([in_a], [in_a])),
            (f"{a}.zero_()", kernel([], [in_a])),
            (f"torch._foreach_add_([{a}], 1)", kernel([in_a], [in_a])),
        ]
        if in_a["buf"] != in_b["buf"]:
            calls += [(f"torch.neg({a}, out={b})", kernel([in_a], [in_b])), (f"{b}.copy_({a})", kernel([in_a], [in_b]))]
        return calls, (a, in_a), (b, in_b)

    def add_device_work(self, stream):
        calls, (a, in_a), (b, in_b) = self.kernels()
        (device, on_device), (pinned, in_pinned) = self.part("gpu", 2, SIDE), self.part("pinned", 2, SIDE)
        scalar, in_scalar = self.part("pinned", 1, 1)
        row, in_row = self.part("gpu", 1, SIDE)
        picked = f"{row[:6]}.index_%s(0, rows[{in_row['offset'] // SIDE // ITEM}]"
        upload, download = {"src": in_pinned, "dst": on_device}, {"src": on_device, "dst": in_pinned}
        calls += [
            (f"kept.append({a}.T + {b}.T)", kernel([in_a, in_b])),
            (f"kept.append({a} @ {b}.T)", kernel([in_a, in_b])),
            (f"kept.append(torch.zeros_like({a}))", kernel()),
            (f"kept.append({a} * {scalar}[0, 0])", host([in_scalar]), kernel([in_a])),
            (f"{device}.copy_({pinned}, non_blocking=True)", {"op": "memcpy", **upload}),
            (f"{pinned}.copy_({device}, non_blocking=True)", {"op": "memcpy", **download}),
            (f"{pinned}.copy_({device})", {"op": "memcpy", **download}, {"op": "stream_sync"}),
            (f"{a}.cpu()", kernel([in_a]), {"op": "stream_sync"}),
            (f"kept.append({picked % 'select'}))", kernel([in_row])),
            (f"{picked % 'copy_'}, ones)", kernel([], [in_row])),
            (f"{picked % 'add_'}, ones)", kernel(atomics=[in_row])),
        ]
        if self.has_graph:
            calls += [("graph.replay()", {"op": "graph_launch", "graph": "graph"})] * 4
        self.add(stream, *self.chance.choice(calls))

    def add_host_work(self):
        part, region = self.part("pinned", self.chance.randint(1, 2), self.chance.randint(1, SIDE))
        array = part.replace("pinned", self.chance.choice(("arrays", "plain_arrays")))
        calls = [
            (f"{part}.add_(1)", host([region], [region])),
            (f"{part}.tolist()", host([region])),
            (f"{part}.numpy().fill(0)", host([], [region])),
            (f"{array}.sum()", host([region])),
            (f"{array}.sort()", host([region], [region])),
            (f"{array} = 1", host([], [region])),
            (f"numpy.array({array})", host([region])),
            (f"numpy.split({array}, 1)[0].fill(2)", host([], [region])),
        ]
        self.add(HOST, *self.chance.choice(calls))

    def add_graph(self):
        self.add(CAPTURING, "graph.capture_begin()", {"op": "capture_begin", "graph": "graph"})
        for _ in range(self.chance.randint(1, 3)):
            self.add(CAPTURING, *self.chance.choice(self.kernels()[0]))
        self.add(CAPTURING, "graph.capture_end()", {"op": "capture_end"})
        self.has_graph = True

    def add_order(self, stream):
        other, number = self.chance.randrange(STREAMS), self.chance.randrange(EVENTS)
        mine, event = {"stream": stream_name(stream)}, {"event": f"e{number}"}
        joined = [
            {"op": "record", "stream": stream_name(other), "event": "new"},
            {"op": "wait", "event": "new", **mine},
        ]
        calls = [
            *[(f"streams[{stream}].wait_stream(streams[{other}])", *joined)] * 3,
            *[(f"events[{number}].record(streams[{stream}])", {"op": "record", **mine, **event})] * 2,
            (f"streams[{stream}].wait_event(events[{number}])", {"op": "wait", **mine, **event}),
            (f"events[{number}].synchronize()", {"op": "event_sync", **event}),
            (f"streams[{stream}].synchronize()", {"op": "stream_sync", **mine}),
            ("torch.cuda.synchronize()", {"op": "device_sync"}),
        ]
        self.add(HOST, *self.chance.choice(calls))


def draw(chance):
    program = Program(chance)
    if chance.random() < 0.3:
        program.add_graph()
    for _ in range(chance.randint(4, 24)):
        kind, stream = chance.random(), chance.randrange(STREAMS)
        if kind < 0.45:
            program.add_device_work(stream)
        elif kind < 0.6:
            program.add_host_work()
        else:
            program.add_order(stream)
    return program


def main():
    chance, folder = random.Random(int(sys.argv[1])), Path(sys.argv[3])
    streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(STREAMS))]
    rows, ones = torch.arange(SIDE, device="cuda").split(1), torch.ones(1, SIDE, device="cuda")
    for number in range(int(sys.argv[2])):
        program, path = draw(chance), folder / f"program{number}.py"
        path.write_text("\n".join(program.lines) + "\n")
        path.with_suffix(".jsonl").write_text("".join(json.dumps(op) + "\n" for op in program.ops))
        pinned = [torch.ones(SIDE, SIDE, pin_memory=True) for _ in range(TENSORS)]
        variables = {
            "torch": torch,
            "numpy": numpy,
            "streams": streams,
            "rows": rows,
            "ones": ones,
            "pinned": pinned,
            "events": [torch.cuda.Event() for _ in range(EVENTS)],
            "gpu": [torch.ones(SIDE, SIDE, device="cuda") for _ in range(TENSORS)],
            "arrays": [tensor.numpy() for tensor in pinned],
            "plain_arrays": [numpy.asarray(tensor) for tensor in pinned],
            "graph": torch.cuda.CUDAGraph(),
            "kept": [],
        }
        torch.cuda.synchronize()
        exec(compile(path.read_text(), str(path), "exec"), variables)  # noqa: S102
        torch.cuda.synchronize()


main()
