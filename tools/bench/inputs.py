"""The files that the benchmark runs."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

Record = dict[str, object]
LAYERS = 8
BUFFER_BYTES = 1 << 22


def allocations() -> Iterator[Record]:
    for layer in range(LAYERS + 1):
        for kind in ("act", "weight", "grad", "scratch"):
            yield {"op": "alloc", "buf": f"{kind}{layer}", "bytes": BUFFER_BYTES}


def kernel(name: str, reads: list[str], writes: list[str], stream: str = "compute") -> Record:
    return {"op": "kernel", "name": name, "stream": stream, "us": 25, "reads": reads, "writes": writes}


def step(collectives: bool) -> Iterator[Record]:
    """A training step with no race: four kernels a layer, and its gradient reduced on a second stream."""
    for layer in range(LAYERS):
        act, weight, grad, scratch = (f"{kind}{layer}" for kind in ("act", "weight", "grad", "scratch"))
        yield kernel("norm", [act], [scratch])
        yield kernel("gemm", [scratch, weight], [f"act{layer + 1}"])
        yield kernel("dgrad", [f"act{layer + 1}", weight], [scratch])
        yield kernel("wgrad", [act, scratch], [grad])
        yield {"op": "record", "event": "ready", "stream": "compute"}
        yield {"op": "wait", "event": "ready", "stream": "comm"}
        if collectives:
            yield {"op": "all_reduce", "name": "reduce", "stream": "comm", "src": grad, "dst": grad}
        else:
            yield kernel("reduce", [], [grad], "comm")
    yield {"op": "record", "event": "reduced", "stream": "comm"}
    yield {"op": "wait", "event": "reduced", "stream": "compute"}
    for layer in range(LAYERS):
        yield kernel("update", [f"grad{layer}"], [f"weight{layer}"])


STEP_OPS = len(list(step(True)))


def write_trace(path: Path, ranks: int, records: Iterable[Record]) -> Path:
    with path.open("w") as out:
        out.write(json.dumps({"skew": 1, "ranks": ranks}) + "\n")
        out.writelines(json.dumps(record, separators=(",", ":")) + "\n" for record in records)
    return path


def flat(path: Path, ops: int, ranks: int = 8) -> Path:
    """A line for each op of each rank, in lock-step, as a recording has them."""
    lines = "".join(
        json.dumps({**record, "rank": rank}, separators=(",", ":")) + "\n"
        for record in step(True)
        for rank in range(ranks)
    )
    with write_trace(path, ranks, allocations()).open("a") as out:
        out.writelines(lines for _ in range(-(-ops // (STEP_OPS * ranks))))
    return path


def looped(path: Path, ranks: int, steps: int) -> Path:
    """On one GPU it has no collectives, which PyTorch's sanitizer does not know."""
    loop: list[Record] = [{"op": "repeat", "count": steps}, *step(ranks > 1), {"op": "end"}]
    return write_trace(path, ranks, [*allocations(), *loop])


def varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def field(number: int, value: int | bytes) -> bytes:
    """A field of a protobuf message."""
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    return varint(number << 3 | 2) + varint(len(value)) + value


def chakra_node(number: int, reduced_bytes: int) -> bytes:
    """An all-reduce, or with no bytes 100 us of compute, after the node before it. The numbers are et_def.proto's."""
    node = field(1, number) + field(2, b"all_reduce" if reduced_bytes else b"compute")
    node += field(3, 7 if reduced_bytes else 4) + (field(5, varint(number - 1)) if number else b"")
    node += field(10, field(1, b"is_cpu_op") + field(27, 0))
    if not reduced_bytes:
        return node + field(7, 100)
    node += field(10, field(1, b"comm_type") + field(9, 0))
    return node + field(10, field(1, b"comm_size") + field(9, reduced_bytes))


def chakra(folder: Path, ranks: int, sizes: list[int]) -> Path:
    """Writes a file for each rank, and returns the prefix of their names."""
    messages = [field(1, b"0.0.4"), *(chakra_node(number, size) for number, size in enumerate(sizes))]
    contents = b"".join(varint(len(message)) + message for message in messages)
    folder.mkdir()
    for rank in range(ranks):
        (folder / f"job.{rank}.et").write_bytes(contents)
    return folder / "job"


def astra_options(prefix: Path, ranks: int) -> list[str]:
    """A ring of 50 GB/s links with ring collectives in one chunk, which is the least work for ASTRA-sim."""
    system: Record = {f"{name}-implementation": ["ring"] for name in ("all-reduce", "all-gather", "reduce-scatter")}
    system |= {"all-to-all-implementation": ["ring"], "scheduling-policy": "LIFO", "endpoint-delay": 10}
    system |= {"active-chunks-per-dimension": 1, "preferred-dataset-splits": 1, "local-mem-bw": 1600}
    system |= {"collective-optimization": "localBWAware"}
    files = {
        "system": json.dumps(system),
        "network": f"topology: [Ring]\nnpus_count: [{ranks}]\nbandwidth: [50.0]\nlatency: [500.0]\n",
        "remote-memory": json.dumps({"memory-type": "NO_MEMORY_EXPANSION"}),
    }
    folder = prefix.parent.with_suffix(".astra")
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text)
    return [f"--workload-configuration={prefix}", *(f"--{name}-configuration={folder / name}" for name in files)]
