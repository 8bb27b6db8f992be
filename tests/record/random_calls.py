"""Seeded random programs of CUDA, cuBLAS and NCCL calls, each with the trace that its calls mean.

The trace is written from the documented rules, with nothing of the recorder in it. One thread drives two GPUs. The
lines are for tests/programs/python/cuda_calls.py.
"""

SIZE, WORD, FLOAT = 64, 4, 7  # the twin takes buffers of at most 64 bytes
LEGACY, PER_THREAD = "default", "per_thread"
STREAMS = (LEGACY, "first", "first", "second", "second", "blocking", PER_THREAD)


def kernel(reads=(), writes=(), **more):
    return {"op": "kernel", "us": 1, "reads": list(reads), "writes": list(writes), **more}


def host(reads=(), writes=()):
    return {"op": "host", "us": 1, "reads": list(reads), "writes": list(writes)}


def place(gpu, stream):
    return {"gpu": gpu, "stream": stream}


def follow(waiter, other):
    return [{"op": "record", "event": "link", **other}, {"op": "wait", "event": "link", **waiter}]


class Program:
    """Its lines of Python, and the ops that each line stands for."""

    def __init__(self, chance):
        self.chance, self.lines, self.ops = chance, [], [{"skew": 1, "ranks": 2}]
        self.gpu, self.stream, self.serial, self.rounds = 0, LEGACY, 0, 0
        self.buffers, self.executables = {"device": [], "pinned": [], "pageable": []}, []
        for gpu in range(2):
            self.gpu = gpu
            self.add(f"default{gpu}, per_thread{gpu} = 0, 2", {"op": "stream", "stream": PER_THREAD, "blocking": True})
            self.add(
                f"blocking{gpu} = new('cudaStreamCreate')", {"op": "stream", "stream": "blocking", "blocking": True}
            )
            for name in ("first", "second", "capturing", "forked"):
                self.add(f"{name}{gpu} = new('cudaStreamCreateWithFlags', 1)")
            self.add(f"event{gpu}, link{gpu} = new('cudaEventCreate'), new('cudaEventCreate')")
            self.allocate("device", "new('cudaMalloc', SIZE)")
            self.allocate("device", "new('cudaMallocManaged', SIZE, 1)" if gpu else "new('cudaMalloc', SIZE)")
        self.allocate("pinned", "new('cudaMallocHost', SIZE)")
        self.allocate("pageable", "pageable()")
        self.add("comms, flag = communicators(), new('cudaMalloc', 4)")

    def fresh(self, stem):
        self.serial += 1
        return f"{stem}_{self.serial}"

    def add(self, text, *ops):
        """An op is on the current GPU unless it says otherwise."""
        self.lines.append(f"call('cudaSetDevice', {self.gpu}); {text}")
        self.ops += [{"rank": 0, "gpu": self.gpu, **op, "at": f"line:{len(self.lines)}"} for op in ops]

    def queue(self, text, *ops):
        """The text has the current stream as `stream`, and so have the ops."""
        stream = {"stream": self.stream}
        self.add(
            f"stream = {self.stream}{self.gpu}; {text}", *(op if op["op"] == "host" else stream | op for op in ops)
        )

    def allocate(self, space, text, **more):
        name = self.fresh(space)
        self.add(f"{name} = {text}", {"op": "alloc", "buf": name, "bytes": SIZE, "space": space, **more})
        self.buffers[space].append((name, self.gpu))
        return name

    def part(self, size, *spaces, gpu=None, apart_from=None):
        """Some bytes as source text, and as a region."""
        choices = [buffer for space in spaces or ("device",) for buffer in self.buffers[space]]
        choices = [(name, owner) for name, owner in choices if gpu in (None, owner)]
        name, owner = self.chance.choice([buffer for buffer in choices if buffer[0] != (apart_from or {}).get("buf")])
        offset = self.chance.randrange(4) * WORD
        return f"{name} + {offset}", {"buf": name, "gpu": owner, "offset": offset, "bytes": size}

    def words(self):
        return (*self.part(WORD, "device", "pinned"), *self.part(WORD, "device", "pinned"))

    def add_capturable(self):
        (a, in_a, b, in_b), size = self.words(), self.chance.choice((4, 8, 12))
        source, in_source = self.part(size)
        target, in_target = self.part(size, "device", "pinned", apart_from=in_source)
        rows = in_source | {"bytes": WORD, "count": 2, "stride": 3 * WORD}
        calls = [
            (f"launch('copy', stream, {a}, {b})", kernel([in_a], [in_b])),
            (f"launch('add', stream, 0, {b})", kernel(atomics=[in_b])),
            (f"call('cudaMemsetAsync', {source}, 0, {size}, stream)", {"op": "memset", "dst": in_source}),
            (f"call('cudaMemset2DAsync', {source}, 12, 0, 4, 2, stream)", {"op": "memset", "dst": rows}),
            (
                f"call('cuMemcpyAsync', {target}, {source}, {size}, stream)",
                {"op": "memcpy", "src": in_source, "dst": in_target},
            ),
        ]
        self.queue(*self.chance.choice(calls))

    def add_dependent_launch(self):
        a, in_a, b, in_b = self.words()
        self.queue(f"launch('copy', stream, {a}, {b})", kernel([in_a], [in_b]))
        a, in_a, b, in_b = self.words()
        self.queue(f"launch('read_early', stream, {a}, {b})", kernel([in_a], [in_b], early_reads=[in_a]))

    def add_copy(self):
        spaces = ("device", "pinned", "pageable")
        source, in_source = self.part(8, *spaces)
        target, in_target = self.part(8, *spaces, apart_from=in_source)
        copy = {"op": "memcpy", "src": in_source, "dst": in_target}
        if self.chance.random() < 0.5:
            self.queue(f"call('cudaMemcpyAsync', {target}, {source}, 8, 4, stream)", copy)
        else:
            self.add(f"call('cudaMemcpy_ptds', {target}, {source}, 8, 4)", copy | {"stream": PER_THREAD, "sync": True})

    def add_peer_copy(self):
        """It is ordered with the legacy streams of both GPUs."""
        (source, in_source), (target, in_target) = self.part(8, gpu=self.gpu), self.part(8, gpu=1 - self.gpu)
        own, other = place(self.gpu, LEGACY), place(1 - self.gpu, LEGACY)
        copy = {"op": "memcpy", "src": in_source, "dst": in_target}
        text = f"call('cudaMemcpyPeer', {target}, {1 - self.gpu}, {source}, {self.gpu}, 8)"
        self.add(text, *follow(own, other), copy, *follow(other, own))

    def add_batch(self):
        """Its source is read in the stream's order, or else during the call."""
        (source, in_source), (target, in_target) = self.part(8, "pinned"), self.part(8)
        self.stream = "first"
        copy = {"op": "memcpy", "src": in_source, "dst": in_target}
        order, ops = self.chance.choice(((1, [copy]), (2, [host([in_source]), kernel([], [in_target])])))
        self.queue(f"copy_batch(stream, {target}, {source}, 8, {order})", *ops)

    def add_blas(self):
        (x, in_x), (y, in_y), (scalar, in_scalar), (space, in_space) = (self.part(size) for size in (8, 8, WORD, WORD))
        dot = f"call('cublasSdot_v2', blas(stream, {{}}, {space}), 2, {x}, 1, {y}, 1, {{}})"
        calls = [
            (
                f"call('cublasSaxpy_v2', blas(stream, 1, 0), 2, {scalar}, {x}, 1, {y}, 1)",
                kernel([in_scalar, in_x], [in_y]),
            ),
            (dot.format(1, scalar), kernel([in_x, in_y], [in_scalar, in_space])),
            (dot.format(0, "RESULT"), kernel([in_x, in_y], [in_space]), {"op": "stream_sync"}),
        ]
        self.queue(*self.chance.choice(calls))

    def add_collective(self):
        op, root = self.chance.choice(("all_reduce", "broadcast", "reduce")), self.chance.randrange(2)
        name, middle = {
            "all_reduce": ("AllReduce", "0"),
            "broadcast": ("Broadcast", root),
            "reduce": ("Reduce", f"0, {root}"),
        }[op]
        self.add("call('ncclGroupStart')", {"op": "group_start"})
        for self.gpu in range(2):
            self.stream = self.chance.choice(STREAMS)
            source, in_source = self.part(8, gpu=self.gpu)
            target, in_target = self.part(8, gpu=self.gpu, apart_from=in_source)
            fields = {"op": op, "src": in_source, "dst": in_target} | ({} if op == "all_reduce" else {"root": root})
            self.queue(
                f"call('nccl{name}', {source}, {target}, 2, {FLOAT}, {middle}, comms[{self.gpu}], stream)", fields
            )
        self.add("call('ncclGroupEnd')", {"op": "group_end"})

    def add_temporary(self):
        """Stream-ordered memory, which is used and freed on streams that may not follow its own."""
        name = self.fresh("temporary")
        text = f"{name} = new('cudaMallocAsync', SIZE, stream)"
        self.queue(text, {"op": "alloc", "buf": name, "bytes": SIZE})
        for text, op in (
            (f"call('cudaMemsetAsync', {name}, 0, 4, stream)", {"op": "memset", "dst": {"buf": name, "bytes": 4}}),
            (f"call('cudaFreeAsync', {name}, stream)", {"op": "free", "buf": name}),
        ):
            if self.chance.random() < 0.3:
                self.move(self.gpu, self.chance.choice(STREAMS), joins=self.chance.random() < 0.7)
            self.queue(text, op)

    def add_flag(self):
        """A kernel stores and sets a flag, for which a kernel of the other GPU spins before it loads."""
        if self.rounds:
            return
        self.rounds, (data, in_data), receiver = 1, self.part(WORD), 1 - self.gpu
        word = {"flag": "flag", "value": 1}
        sent = (kernel([], [in_data]), {"op": "write_value", "peer": receiver, **word})
        self.queue(f"launch('send', stream, {data}, flag)", *sent)
        self.gpu, self.stream = receiver, self.chance.choice(STREAMS)
        self.queue(f"launch('receive', stream, {data}, flag)", {"op": "wait_value", **word}, kernel([in_data]))

    def capture(self, graph):
        self.stream = "capturing"
        self.queue("call('cudaStreamBeginCapture', stream, 0)", {"op": "capture_begin", "graph": graph})
        self.move(self.gpu, "forked")
        for stream in self.chance.choices(("capturing", "forked"), k=self.chance.randint(1, 2)):
            self.stream = stream
            self.add_capturable()
        self.stream = "forked"
        self.move(self.gpu, "capturing")
        self.queue(f"{graph} = end_capture(stream)", {"op": "capture_end"})

    def add_captured_graph(self):
        """Each executable of a graph is a graph of its own, whose launches alone are ordered."""
        graph, first, stream = self.fresh("graph"), len(self.ops), self.stream
        self.capture(graph)
        captured, self.stream = self.ops[first:], stream
        for copy in range(self.chance.randint(1, 2)):
            name = f"{graph}_executable{copy}"
            self.ops += [op | {"graph": name} if "graph" in op else op for op in captured]
            self.add(f"{name} = new('cudaGraphInstantiate', {graph}, 0)")
            self.executables.append((name, self.gpu))

    def add_built_graph(self):
        """Two kernel nodes with or without an edge, of which the second is changed in the executable."""
        graph, has_edge = self.fresh("graph"), self.chance.random() < 0.7
        (a, in_a, b, in_b), (c, in_c, d, in_d) = self.words(), self.words()
        origin, side = place(self.gpu, "capturing"), place(self.gpu, "forked")
        begin = {"op": "capture_begin", "graph": f"{graph}_executable", **origin}
        self.add(f"{graph} = new('cudaGraphCreate', 0)", begin, *follow(side, origin))
        self.add(f"head = kernel_node('copy', {graph}, [], {a}, {b})", kernel([in_a], [in_b]) | origin)
        self.add(f"tail = kernel_node('copy', {graph}, [head] * {has_edge}, {b}, {a})")
        self.add(f"{graph}_executable = new('cudaGraphInstantiate', {graph}, 0)")
        changed = kernel([in_c], [in_d]) | (origin if has_edge else side)
        end = {"op": "capture_end", **origin}
        self.add(f"change_kernel({graph}_executable, tail, {c}, {d})", changed, *follow(origin, side), end)
        self.executables.append((f"{graph}_executable", self.gpu))

    def add_launch(self):
        names = [name for name, gpu in self.executables if gpu == self.gpu]
        if not names:
            self.chance.choice((self.add_captured_graph, self.add_built_graph))()
            self.add_launch()
            return
        name = self.chance.choice(names)
        self.queue(f"call('cudaGraphLaunch', {name}, stream)", {"op": "graph_launch", "graph": name})

    def add_host_work(self):
        (text, region), writes = self.part(8, "pinned", "pageable"), self.chance.randrange(2)
        if self.chance.random() < 0.7:
            self.add_wait()
        self.add(f"host({writes}, {text}, 8)", host([], [region]) if writes else host([region]))

    def add_wait(self):
        """A wait of the host for the current stream, in one of its many forms."""
        event = {"event": f"event{self.gpu}"}
        recorded = (f"call('cudaEventRecord', event{self.gpu}, stream); ", {"op": "record", **event})
        calls = [
            ("call('cudaStreamSynchronize', stream)", {"op": "stream_sync"}),
            ("poll('cudaStreamQuery', stream)", {"op": "stream_sync"}),
            (f"{recorded[0]}call('cudaEventSynchronize', event{self.gpu})", recorded[1], {"op": "event_sync", **event}),
            (f"{recorded[0]}poll('cudaEventQuery', event{self.gpu})", recorded[1], {"op": "event_sync", **event}),
            ("call('cudaDeviceSynchronize')", {"op": "device_sync"}),
            ("call('cudaFree', new('cudaMalloc', 4))", {"op": "device_sync"}),
            ("call('cudaFreeHost', new('cudaMallocHost', 4))", {"op": "device_sync"}),
            ("call('cublasDestroy_v2', blas(stream, 0, 0))", {"op": "device_sync"}),
        ]
        text, *ops = self.chance.choice(calls)
        streamless = ("event_sync", "device_sync")
        self.add(
            f"stream = {self.stream}{self.gpu}; {text}",
            *(op if op["op"] in streamless else op | {"stream": self.stream} for op in ops),
        )

    def move(self, gpu, stream, joins=True):
        """Goes on in another stream, which may first wait for this one."""
        event = f"link{self.gpu}"
        if joins:
            self.queue(f"call('cudaEventRecord', {event}, stream)", {"op": "record", "event": event})
        self.gpu, self.stream = gpu, stream
        if joins:
            self.queue(f"call('cudaStreamWaitEvent', stream, {event}, 0)", {"op": "wait", "event": event})


def draw(chance):
    program = Program(chance)
    kinds = [program.add_capturable] * 3 + [program.add_copy, program.add_launch] * 2
    kinds += [program.add_dependent_launch, program.add_peer_copy, program.add_batch, program.add_blas]
    kinds += [program.add_collective, program.add_temporary, program.add_flag, program.add_host_work]
    for _ in range(chance.randint(2, 8)):
        chance.choice(kinds)()
        how = chance.random()
        if how < 0.25:
            program.add_wait()
        program.move(chance.randrange(2), chance.choice(STREAMS), joins=0.25 <= how < 0.7)
    return program
