"""Runs seeded random PyTorch programs one after another, and writes the races that a naive search finds in each.

usage: random_programs.py SEED COUNT ANSWERS

Program N is compiled under the name programN.py. ANSWERS gets the pairs of its lines that race, for suite.py to compare
with the findings. The search knows only CUDA's rules, and nothing of the recorder or the checker.
"""

import json
import random
import sys
from pathlib import Path

import torch

STREAMS, EVENTS, SIDE = 3, 2, 4
HOST = "host"


class Program:
    """Each call is a node that holds the set of all nodes before it."""

    def __init__(self, chance):
        self.chance, self.lines, self.nodes = chance, [], []
        self.before = {place: set() for place in (HOST, *range(STREAMS))}
        self.events = {}

    def part(self, kind, shape):
        """A view of a tensor as source text, and its elements."""
        name = f"{kind}[{self.chance.randrange(3)}]"
        top, left = (self.chance.randrange(SIDE - size + 1) for size in shape)
        elements = {(name, top + row, left + column) for row in range(shape[0]) for column in range(shape[1])}
        return f"{name}[{top}:{top + shape[0]}, {left}:{left + shape[1]}]", elements

    def work(self, place, text, reads=frozenset(), writes=frozenset()):
        self.before[place] |= self.before[HOST]
        self.lines.append(text if place == HOST else f"with torch.cuda.stream(streams[{place}]): {text}")
        self.nodes.append((len(self.lines), reads, writes, set(self.before[place])))
        self.before[place].add(len(self.lines))

    def add_work(self, stream):
        shape = (self.chance.randint(1, 2), self.chance.randint(1, SIDE))
        rows = (shape[0], SIDE)  # whole rows, which are copied with no temporary
        (a, in_a), (b, in_b) = self.part("gpu", shape), self.part("gpu", shape)
        (device, on_device), (pinned, in_pinned) = self.part("gpu", rows), self.part("pinned", rows)
        scalar, in_scalar = self.part("pinned", (1, 1))
        calls = [
            (stream, f"{a}.mul_(2)", in_a, in_a),
            (stream, f"{a}.zero_()", set(), in_a),
            (stream, f"kept.append({a}.T + {b}.T)", in_a | in_b, set()),
            (stream, f"kept.append({a} @ {b}.T)", in_a | in_b, set()),
            (stream, f"kept.append(torch.zeros_like({a}))", set(), set()),
            (stream, f"{device}.copy_({pinned}, non_blocking=True)", in_pinned, on_device),
            (stream, f"{pinned}.copy_({device}, non_blocking=True)", on_device, in_pinned),
            (HOST, f"{pinned}.add_(1)", in_pinned, in_pinned),
            (HOST, f"{scalar}.tolist()", in_scalar, set()),
            (HOST, f"{scalar}.numpy().fill(0)", set(), in_scalar),
        ]
        if a[:6] != b[:6]:
            calls.append((stream, f"torch.neg({a}, out={b})", in_a, in_b))
        self.work(*self.chance.choice(calls))

    def add_order(self, stream):
        other, event = self.chance.randrange(STREAMS), self.chance.randrange(EVENTS)
        before, kind = self.before, self.chance.randrange(7)
        if kind < 2:
            self.lines.append(f"streams[{stream}].wait_stream(streams[{other}])")
            before[stream] |= before[other] | before[HOST]
        elif kind == 2 or event not in self.events:
            self.lines.append(f"events[{event}].record(streams[{stream}])")
            self.events[event] = before[stream] | before[HOST]
        elif kind == 3:
            self.lines.append(f"streams[{stream}].wait_event(events[{event}])")
            before[stream] |= self.events[event]
        elif kind == 4:
            self.lines.append(f"events[{event}].synchronize()")
            before[HOST] |= self.events[event]
        elif kind == 5:
            self.lines.append(f"streams[{stream}].synchronize()")
            before[HOST] |= before[stream]
        else:
            text, elements = self.part("gpu", (1, 1))
            self.work(stream, f"{text}.item()", elements)
            before[HOST] |= before[stream]

    def races(self):
        return [
            (first, second)
            for second, reads, writes, before in self.nodes
            for first, earlier_reads, earlier_writes, _ in self.nodes
            if first < second and first not in before and (earlier_writes & (reads | writes) or earlier_reads & writes)
        ]


def main():
    chance, answers = random.Random(int(sys.argv[1])), {}
    streams = [torch.cuda.default_stream(), *(torch.cuda.Stream() for _ in range(STREAMS - 1))]
    for number in range(int(sys.argv[2])):
        program = Program(chance)
        for _ in range(chance.randint(4, 24)):
            (program.add_work if chance.random() < 0.55 else program.add_order)(chance.randrange(STREAMS))
        variables = {
            "torch": torch,
            "streams": streams,
            "events": [torch.cuda.Event() for _ in range(EVENTS)],
            "gpu": [torch.ones(SIDE, SIDE, device="cuda") for _ in range(3)],
            "pinned": [torch.ones(SIDE, SIDE, pin_memory=True) for _ in range(3)],
            "kept": [],
        }
        torch.cuda.synchronize()
        exec(compile("\n".join(program.lines), f"program{number}.py", "exec"), variables)
        torch.cuda.synchronize()
        answers[f"program{number}.py"] = {"lines": program.lines, "races": program.races()}
    Path(sys.argv[3]).write_text(json.dumps(answers))


main()
