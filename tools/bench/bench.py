#!/usr/bin/env python3
"""Measures skew's speed and memory against its targets, as ratios within one run. It exits 1 if a target is missed."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

import inputs

ROOT = Path(__file__).resolve().parents[2]
MIB = 1 << 20

# What stands in for a rival that is not at hand: its figures from another machine with two cores.
ASTRA_PAIRS_SECONDS, ASTRA_RING_SECONDS, ASTRA_RING_MIB = 5.0, 2.8, 354
SANITIZER_LAUNCHES_PER_SECOND = 100_000
ELSEWHERE = "measured elsewhere"


@dataclass
class Cost:
    seconds: float  # of CPU, with those of forked children
    mib: float  # the peak of the largest process
    output: str


@dataclass
class Row:
    what: str
    figure: float
    target: float
    at_most: bool
    detail: str

    def holds(self) -> bool | None:
        """None where the rival's figure is from another machine, so that the ratio is only a guide."""
        if self.detail.endswith(ELSEWHERE):
            return None
        return self.figure <= self.target if self.at_most else self.figure >= self.target


@dataclass
class Bench:
    build: Path
    folder: Path
    repeats: int
    astra: Path | None
    python: Path | None

    def once(self, command: list[object]) -> Cost:
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            child = subprocess.Popen([str(word) for word in command], stdout=out, stderr=err, cwd=self.folder)
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
            out.seek(0)
            err.seek(0)
            if child.returncode:
                sys.exit(f"{' '.join(map(str, command))} ended with status {child.returncode}:\n{err.read(2000)}")
            return Cost(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, out.read(1 << 16))

    def best(self, *commands: list[object]) -> list[Cost]:
        """The quickest run of each. They take turns, so that a busy spell costs them alike."""
        rounds = [[self.once(command) for command in commands] for _ in range(self.repeats)]
        return [min(costs, key=attrgetter("seconds")) for costs in zip(*rounds, strict=True)]

    def skew(self, *arguments: object) -> list[object]:
        return [self.build / "skew", *arguments]


def flat(bench: Bench) -> Iterator[Row]:
    path = inputs.flat(bench.folder / "flat.jsonl", 1_000_000)
    bare, *costs = bench.best([bench.build / "bare_parse", path], bench.skew("check", path), bench.skew("run", path))
    for name, cost, target in zip(("check", "run"), costs, (2, 3.5), strict=True):
        detail = f"{cost.seconds:.2f} s against {bare.seconds:.2f} s"
        yield Row(f"{name}, a million flat ops: time over cJSON's", cost.seconds / bare.seconds, target, True, detail)
    yield Row("check, a million flat ops: MiB", costs[0].mib, 250, True, "")


def loops(bench: Bench) -> Iterator[Row]:
    steps = 150_000
    path = inputs.looped(bench.folder / "loop.jsonl", 1, steps)
    own = bench.best(bench.skew("check", path))[0].seconds / (steps * inputs.STEP_OPS)
    launches = sum(record["op"] == "kernel" for record in inputs.step(False)) / inputs.STEP_OPS
    rival, source = launches / SANITIZER_LAUNCHES_PER_SECOND, f", {ELSEWHERE}"
    if bench.python:
        command: list[object] = [bench.python, Path(__file__).resolve().with_name("sanitizer.py"), path, 3000]
        rival, source = min(float(bench.once(command).output) for _ in range(bench.repeats)), ""
    detail = f"{own * 1e9:.0f} ns an op against {rival * 1e9:,.0f} ns{source}"
    yield Row("check, loops: speed over PyTorch's sanitizer", rival / own, 50, False, detail)


def astra(bench: Bench) -> Iterator[Row]:
    jobs = [
        ("500 compute and all-reduce pairs, 64 GPUs", 64, [0, MIB] * 500, Cost(ASTRA_PAIRS_SECONDS, 0, "")),
        ("one 64 MiB ring all-reduce, 1,024 GPUs", 1024, [64 * MIB], Cost(ASTRA_RING_SECONDS, ASTRA_RING_MIB, "")),
    ]
    source = "" if bench.astra else f", {ELSEWHERE}"
    for name, ranks, sizes, quoted in jobs:
        prefix = inputs.chakra(bench.folder / f"chakra{ranks}", ranks, sizes)
        own, rival = bench.best(bench.skew("run", prefix, "--set", "nccl.algo=ring"))[0], quoted
        if bench.astra:
            rival = bench.best([bench.astra, *inputs.astra_options(prefix, ranks)])[0]
            if "finished" not in rival.output:
                sys.exit(f"ASTRA-sim did not finish the job:\n{rival.output[:2000]}")
        detail = f"{own.seconds * 1e3:.0f} ms against {rival.seconds:.2f} s{source}"
        yield Row(f"{name}: speed over ASTRA-sim", rival.seconds / own.seconds, 50, False, detail)
        if quoted.mib:
            detail = f"{own.mib:.0f} MiB against {rival.mib:.0f} MiB{source}"
            yield Row(f"{name}: memory over ASTRA-sim's", own.mib / rival.mib, 0.2, True, detail)


def growth(bench: Bench) -> Iterator[Row]:
    forms = {
        "flat": [inputs.flat(bench.folder / f"flat{ops}.jsonl", ops) for ops in (100_000, 1_000_000)],
        "loops": [inputs.looped(bench.folder / f"loop{steps}.jsonl", 8, steps) for steps in (1000, 10_000)],
    }
    for form, paths in forms.items():
        for name in ("check", "run"):
            few, many = bench.best(*(bench.skew(name, path) for path in paths))
            detail = f"{many.seconds:.2f} s against {few.seconds:.2f} s"
            yield Row(f"{name}, {form}: time for ten times the ops", many.seconds / few.seconds, 12, True, detail)


def gpus(bench: Bench) -> Iterator[Row]:
    rank_steps = 1024 * 80
    paths = [inputs.looped(bench.folder / f"gpus{ranks}.jsonl", ranks, rank_steps // ranks) for ranks in (8, 1024)]
    for name in ("check", "run"):
        few, many = (
            cost.seconds / (rank_steps * inputs.STEP_OPS) * 1e9
            for cost in bench.best(*(bench.skew(name, path) for path in paths))
        )
        yield Row(f"{name}: an op's cost on 1,024 GPUs over 8", many / few, 4, True, f"{many:.0f} ns against {few:.0f}")


def cluster(bench: Bench) -> Iterator[Row]:
    layout = ["model=llama-3.1-405b", "tp=8", "pp=16", "batch=2048", "seq=8192"]
    cost = bench.once(bench.skew("run", "gen:llama-3d", "--gpus", 16384, *(f"--set=work.{key}" for key in layout)))
    verdict = next(line for line in cost.output.splitlines() if line.startswith("clean"))
    detail = f"{cost.seconds:.0f} s; {verdict}"
    yield Row("run, a llama-3d step of 405B on 16,384 GPUs: GiB", cost.mib / 1024, 8, True, detail)


PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    part.__name__: part for part in (flat, loops, astra, growth, gpus, cluster)
}


def find_astra(path: Path | None) -> Path | None:
    name = "AstraSim_Analytical_Congestion_Aware"
    found = next(path.rglob(name), None) if path and path.is_dir() else path
    if path and not (found and found.is_file()):
        sys.exit(f"{path} holds no {name}; build ASTRA-sim's analytical backend")
    return found.resolve() if found else None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; by default all")
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="the build folder")
    parser.add_argument("--astra-sim", type=Path, help="a built ASTRA-sim tree, or its congestion-aware program")
    parser.add_argument("--python", type=Path, help="a Python that has PyTorch, for its sanitizer")
    parser.add_argument("--repeats", type=int, default=3, help="runs of each command, of which the quickest counts")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each row")
    options = parser.parse_args()
    if not set(options.parts) <= set(PARTS) or options.repeats < 1:
        parser.error(f"the parts are {', '.join(PARTS)}, and --repeats is 1 or more")
    rival, build = find_astra(options.astra_sim), options.build.resolve()
    subprocess.run([ROOT / "tools/setup.sh", build], check=True, env={**os.environ, "SKEW_TARGET": "bench"})

    missed = False
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(build, Path(folder), options.repeats, rival, options.python and options.python.absolute())
        for row in (row for part in options.parts or PARTS for row in PARTS[part](bench)):
            missed |= row.holds() is False
            target = f"{'<=' if row.at_most else '>='} {row.target:g}"
            verdict = {True: "ok", False: "MISSED", None: "-"}[row.holds()]
            text = f"{row.what:<66} {row.figure:>7.3g}  {target:<7} {verdict:<6} {row.detail}"
            print(json.dumps({**vars(row), "holds": row.holds()}) if options.json else text, flush=True)
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
