"""A recording's findings speak of its source: one for each cause, with the call that the author would add."""

import json
import tempfile
import unittest
from pathlib import Path

from support.support import BUILD, main, run
from support.support import SOURCE as ROOT

SOURCE = [
    "work = dist.all_reduce(x, async_op=True)",
    "done.record()",
    "y = f(x)",
    "z = g(x)",
    "del x",
    "side, stream1 = Stream(), Stream()",
    "self.copy = Stream()",
    "handles.append(dist.all_reduce(x, async_op=True))",
    "dist.all_reduce(x, async_op=True)",
    "return dist.all_reduce(x, async_op=True)",
    "requests = dist.batch_isend_irecv(ops)",
    "pairs.append((dist.all_reduce(x, async_op=True), x))",
    "y = h(x)",
    "futures = [",
    "    dist.all_reduce(x, async_op=True)",
    "self.works[name] = dist.all_reduce(x, async_op=True)",
    "@torch.compile",
    "with torch.cuda.stream(get_stream()):",
    "with torch.cuda.stream(torch.cuda.Stream()):",
    "z = h(x)",
    "with torch.cuda.stream(stream):",
    "return f(x)",
    "y = upload(x, stream)",
    "with torch.cuda.stream(streams[i]):",
]
LEAVES = {"name": "restore_stream"}
PIPELINE = [
    "schedules.py:460 in _batch_p2p",
    "torch/distributed/pipelining/schedules.py:1526 in PipelineScheduleMulti._initialize_stages",
]


def op(kind, line=None, **fields):
    return {"op": kind, **({"at": f"train.py:{line} in main"} if line else {}), **fields}


def kernel(line, stream="default", **accesses):
    return op("kernel", line, name="k", us=1, stream=stream, **accesses)


def asynchronous(*frames):
    at = [f"train.py:{frame}" for frame in frames]
    return [
        op("record", event="e"),
        op("wait", name="all_reduce", event="e", stream="stream1", at=at),
        op("all_reduce", stream="stream1", src="x", dst="x", bytes=64, at=at),
    ]


def reuse(buffer, reader, writer):
    """The allocator hands out a block of the default stream that `reader` still uses, or with no `writer` another."""
    block = {"buf": buffer, "bytes": 32}
    other = block if writer else block | {"offset": 32}
    return [
        op("cache_alloc", dst=block),
        kernel(reader, "side", reads=[block]),
        op("cache_free", 5, dst=block),
        op("cache_alloc", 4, dst=other),
        kernel(writer or 4, writes=[other]),
    ]


class Advice(unittest.TestCase):
    def skew(self, command, ops, *flags, status=1, space="device"):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "train.py").write_text("\n".join(SOURCE))
            header = {"skew": 1, "ranks": 2, "command": ["python", "train.py"], "folder": folder}
            start = [header, op("alloc", buf="x", bytes=64, space=space), op("alloc", buf="w", bytes=64)]
            Path(folder, "job.jsonl").write_text("".join(json.dumps(line) + "\n" for line in start + ops))
            return run(BUILD / "skew", command, Path(folder, "job.jsonl"), *flags, status=status)

    def assert_cure(self, ops, cure, edit, **options):
        """Returns the report, which must be one short finding."""
        report = self.skew("check", ops, **options)
        self.assertIn(f"  fix: {cure}", report)
        self.assertIn("faulty: 1 finding ", report)
        self.assertLessEqual(len(report.splitlines()), 20)
        findings = json.loads(self.skew("check", ops, "--json", **options))["findings"]
        found = findings[findings[0]["cause"]]["edits"][0]
        self.assertEqual((found["place"], found["line"], found["code"]), edit)
        return report

    def test_a_missing_wait_in_a_loop_is_told_once_by_every_command(self):
        step = [
            kernel(3, writes=["x", "w"]),
            kernel(4, "side", reads=["x"]),
            kernel(5, "side", reads=["w"]),
            op("device_sync"),
        ]
        ops = [op("stream", 2, stream="side"), *step * 30]
        code = "side.wait_stream(torch.cuda.default_stream())"
        report = self.assert_cure(ops, f"call {code} before train.py:4", ("before", 4, code))
        self.assertRegex(report, r"writes +train.py:3 +y = f\(x\)\n")
        self.assertIn("Stream 'side' was made at train.py:2.", report)
        self.assertIn("`skew fix --patch` writes a diff", self.skew("fix", ops, status=0))
        self.assertIn("The same cause gives 59 more, on 2 buffers and 2 ranks", report)
        for command, status in [(["fix"], 0), (["explore", "--runs", "0"], 1)]:
            self.assertEqual(self.skew(command[0], ops, *command[1:], status=status).count("race: "), 1)

    def test_the_cure_belongs_to_the_code_that_made_the_stream(self):
        def race(made_at, read_at):
            reader = kernel(None, reads=["x"], at=read_at)
            writer = kernel(None, "side", writes=["x"], at=[*made_at[:-1], "train.py:3 in main"])
            return [op("stream", stream="side", at=made_at), writer, reader]

        code = "torch.cuda.current_stream().wait_stream(side)"
        own, call = "train.py:2 in main", "train.py:4 in main"
        inside = ["models/net.py:90 in Net.forward", "engine/step.py:50 in step", call]
        self.assert_cure(race([own], inside), f"call {code} before train.py:4\n", ("before", 4, code))
        self.assertIn("before engine/step.py:50\n", self.skew("check", race(["engine/setup.py:7 in f", own], inside)))
        gradient = race([own], ["train.py:1 in main (backward)", call])
        report = self.assert_cure(gradient, f"call {code} before train.py:4\n", ("before", 4, code))
        self.assertRegex(report, r"reads +train.py:1 .*\n.*in this line's backward pass")

    def test_a_variable_may_look_like_a_number_that_skew_gave(self):
        def race(made_at):
            return [op("stream", made_at, stream="stream1"), kernel(3, "stream1", writes=["x"]), kernel(4, reads=["x"])]

        code = "torch.cuda.current_stream().wait_stream(stream1)"
        report = self.assert_cure(race(6), f"call {code} before train.py:4", ("before", 4, code))
        self.assertIn("Stream 'stream1' was made at train.py:6.", report)
        self.assertNotIn("edits", self.skew("check", race(2), "--json"))

    def test_the_wait_goes_where_the_stream_has_its_name(self):
        def at(*frames):
            return [f"train.py:{frame}" for frame in frames]

        def assert_wait(ops, place, line, code):
            self.assert_cure(ops, f"call {code} {place} train.py:{line}\n", (place, line, code))

        forward = kernel(None, reads=["x"], at=at("1 in Net.forward", "4 in main"))
        local = [op("stream", 6, stream="side"), kernel(3, "side", writes=["x"])]
        assert_wait([*local, forward], "before", 4, "torch.cuda.current_stream().wait_stream(side)")
        in_one_call = [local[0], kernel(4, "side", writes=["x"]), forward]
        assert_wait(in_one_call, "after", 4, "torch.cuda.default_stream().wait_stream(side)")
        next_in_loop = kernel(3, "side#2", writes=["w"])
        assert_wait(
            [*local, next_in_loop, kernel(4, reads=["x"])], "after", 3, "torch.cuda.default_stream().wait_stream(side)"
        )

        def preload(tensor):
            enter = op("host", name="set_stream", at=at("2 in Loader.preload"))
            return [enter, kernel(None, "self.copy", writes=[tensor], at=at("3 in Loader.preload")), enter]

        loader = [op("stream", stream="self.copy", at=at("7 in Loader.__init__")), *preload("x")]
        step = kernel(None, reads=["x"], at=at("4 in Trainer.step"))
        assert_wait([*loader, step], "after", 3, "torch.cuda.default_stream().wait_stream(self.copy)")
        assert_wait([*loader, *preload("w"), step], "before", 2, "torch.cuda.current_stream().wait_stream(self.copy)")

    def test_a_wrong_run_is_told_by_source_lines(self):
        ops = [
            op("alloc", buf="device7", bytes=64),
            kernel(3, "side", writes=["device7"]) | {"us": 100},
            kernel(4, reads=["device7"], writes=["w"]),
        ]
        report = self.skew("run", ops)
        self.assertIn(
            "k (train.py:4, rank 0) reads a buffer of GPU 0 while it is written by k (train.py:3, rank 0)", report
        )
        self.assertRegex(report, "damaged: 'w' on both GPUs(; and 1 more buffer)?\n")

    def test_incidents_that_read_the_same_are_told_once(self):
        late = [kernel(3, "side", writes=[name]) | {"us": 5000} for name in ("device7", "device8")]
        ops = [op("alloc", buf=name, bytes=64) for name in ("device7", "device8")]
        report = self.skew(
            "run", [*ops, kernel(2, "side") | {"us": 5000}, *late, kernel(4, reads=["device7", "device8"])]
        )
        self.assertEqual(report.count("k (train.py:4, rank 0) reads a buffer of GPU 0 and sees"), 1)

    def test_the_lines_that_hold_memory_add_up_to_the_peak(self):
        report = self.skew("run", [op("host", allocated_bytes=5 << 20), op("host", 3, held_bytes=1 << 20)], status=0)
        self.assertRegex(report, r"5 MiB of tensors, from\n +1 MiB  train.py:3 in main\n +4 MiB  other lines")

    def test_a_stream_is_not_told_to_wait_for_its_namesake(self):
        ops = [kernel(3, "side", writes=["x"]), kernel(3, "side#2", writes=["x"])]
        finding = json.loads(self.skew("check", ops, "--json"))["findings"][0]
        self.assertIn("let the two streams touch separate bytes", finding["fix"])
        self.assertFalse(finding.get("edits"))

    def test_waits_in_two_directions_are_two_causes(self):
        ops = [kernel(3, writes=["x"]), kernel(4, "side", reads=["x"], writes=["w"]), kernel(5, reads=["w"])]
        self.assertIn("faulty: 2 findings", self.skew("check", ops))

    def test_an_asynchronous_collective_needs_its_wait(self):
        ops = [*asynchronous("1 in main"), kernel(3, reads=["x"])]
        self.assert_cure(ops, "call work.wait() before train.py:3", ("before", 3, "work.wait()"))
        del ops[1]["name"]  # as in a batch of sends under PyTorch 2.16
        self.assert_cure(ops, "call work.wait() before train.py:3", ("before", 3, "work.wait()"))

    def test_a_work_is_called_as_the_program_keeps_it(self):
        use = kernel(13, reads=["x"])
        for line, variable in [(8, "handles"), (11, "requests")]:
            code = f"for work in {variable}: work.wait()"
            self.assert_cure([*asynchronous(f"{line} in main"), use], f"add `{code}` before", ("before", 13, code))
        wrapped = [*asynchronous("10 in start", "1 in main"), use]
        self.assert_cure(wrapped, "call work.wait() before train.py:13", ("before", 13, "work.wait()"))
        dropped = [*asynchronous("9 in main"), use]
        self.assert_cure(dropped, "keep the work that train.py:9 returns, and call", ("before", 13, "work.wait()"))
        self.assertRegex(self.skew("check", dropped, "--json"), r'"place":\s*"assign"')
        self.assertNotIn("edits", self.skew("check", [*asynchronous("12 in main"), use], "--json"))

    def test_a_work_may_be_kept_by_the_line_above_or_under_a_key(self):
        use, loop, item = kernel(20, reads=["x"]), "for work in futures: work.wait()", "self.works[name].wait()"
        self.assert_cure([*asynchronous("15 in main"), use], f"add `{loop}` before", ("before", 20, loop))
        self.assert_cure([*asynchronous("16 in main"), use], f"call {item} after train.py:16", ("after", 16, item))

    def test_a_kernel_that_may_touch_anything_is_one_cause(self):
        opaque = kernel(3, "side", writes=[{"buf": name, "possible": True} for name in "xw"]) | {"name": "opaque"}
        ops = [kernel(2, writes=["x"]), opaque, kernel(4, reads=["x"]), kernel(13, "third", reads=["w"])]
        warnings = json.loads(self.skew("check", ops, "--json", status=3))["warnings"]
        self.assertEqual((len(warnings), len({warning["cause"] for warning in warnings})), (3, 1))
        self.assertIn("annotate or declare what 'opaque' touches", warnings[0]["message"])

    def test_compiled_code_is_told_at_its_call(self):
        compiled = kernel(None, reads=["x"], at=["train.py:17 in f", "train.py:20 in main"])
        code = "torch.cuda.current_stream().wait_stream(side)"
        report = self.assert_cure(
            [kernel(3, "side", writes=["x"]), compiled], f"call {code} before train.py:20", ("before", 20, code)
        )
        self.assertRegex(report, r"reads +train.py:20 +z = h\(x\)\n.*at train.py:17 in f")

    def test_a_stream_may_come_from_a_function(self):
        def race(line):
            switch = op("host", line, name="set_stream")
            return [switch, kernel(3, "stream7", writes=["x"]), switch | LEAVES, kernel(20, reads=["x"])]

        code = "torch.cuda.current_stream().wait_stream(get_stream())"
        self.assert_cure(race(18), f"call {code} before train.py:20", ("before", 20, code))
        self.assertIn("fix: keep stream7 in a variable", self.skew("check", race(19)))

    def test_a_stream_is_called_what_its_with_calls_it(self):
        def at(*frames):
            return [f"train.py:{frame}" for frame in (*frames, "4 in main")]

        def passed_on(made_in):
            enter = op("host", name="set_stream", at=at("21 in upload", "23 in train"))
            write = kernel(None, "side", writes=["x"], at=at("22 in upload", "23 in train"))
            made = op("stream", stream="side", at=f"train.py:6 in {made_in}")
            return [made, enter, write, enter | LEAVES, kernel(None, reads=["x"], at=at("20 in train"))]

        for made_in, name in [("main", "stream"), ("<module>", "side")]:
            code = f"torch.cuda.current_stream().wait_stream({name})"
            self.assert_cure(passed_on(made_in), f"call {code} before train.py:20", ("before", 20, code))

        enter = op("host", 21, name="set_stream")
        twice = [step for name in ("a", "b") for step in (enter, kernel(3, name, writes=["x"]), enter | LEAVES)]
        self.assert_cure(twice, "call stream.wait_stream(a) before", ("before", 3, "stream.wait_stream(a)"))

        enter = op("host", 24, name="set_stream")
        loop = [step for i in (0, 1) for step in (enter, kernel(3, f"streams[{i}]", reads=["x"]), enter | LEAVES)]
        code = "streams[i].wait_stream(torch.cuda.current_stream())"
        self.assert_cure([kernel(2, writes=["x"]), *loop], f"call {code} before train.py:24", ("before", 24, code))
        code = "torch.cuda.default_stream().wait_stream(streams[i])"
        self.assert_cure([*loop, kernel(20, writes=["x"])], f"call {code} after train.py:3", ("after", 3, code))

    def test_a_work_is_waited_for_where_it_has_its_name(self):
        start, code = asynchronous("1 in main"), "work.wait()"
        forward = kernel(None, reads=["x"], at=["train.py:13 in Net.forward", "train.py:4 in main"])
        self.assert_cure([*start, forward], f"call {code} before train.py:4", ("before", 4, code))
        self.assert_cure(
            [*asynchronous("1 in start"), forward],
            f"call {code} after train.py:1, or at the latest before train.py:13",
            ("after", 1, code),
        )
        other = [step | {"src": "w", "dst": "w"} if "dst" in step else step for step in start]
        self.assert_cure(
            [*start, kernel(3), *other, kernel(3, reads=["x"])],
            f"call {code} after train.py:1, before the next iteration begins",
            ("loop_end", 1, code),
        )

    def test_a_warning_that_a_findings_cure_removes_is_not_told_again(self):
        def warnings(ops):
            return [warning.get("cured_with") for warning in json.loads(self.skew("check", ops, "--json"))["warnings"]]

        def told(ops):
            with tempfile.TemporaryDirectory() as folder:
                self.skew("check", ops, "--sarif", Path(folder, "s"), "--html", Path(folder, "h"))
                return ["goes back to the pool" in Path(folder, name).read_text() for name in "sh"]

        same_line = [*reuse("x", 3, 4), op("device_sync"), *reuse("w", 3, None)]
        self.assertEqual((warnings(same_line), told(same_line)), ([0], [False, False]))
        other_line = [*reuse("x", 3, 4), op("device_sync"), *reuse("w", 2, None)]
        self.assertEqual((warnings(other_line), told(other_line)), ([None], [True, True]))
        unjoined = reuse("w", 3, None)
        unjoined[2:2] = [kernel(3, "side", writes=["x"]), kernel(13, reads=["x"])]
        self.assertEqual(warnings(unjoined), [0])

    def test_a_wait_also_cures_a_block_that_its_line_gets_too_early(self):
        def race(line):
            return [*reuse("w", 3, 4), op("device_sync"), kernel(2, "side", writes=["x"]), kernel(line, reads=["x"])]

        code = "torch.cuda.current_stream().wait_stream(side)"
        self.assertIn("gives 1 more", self.assert_cure(race(4), f"call {code} before train.py:4", ("before", 4, code)))
        self.assertIn("faulty: 2 findings", self.skew("check", race(13)))

    def test_a_stream_with_no_variable_is_the_current_one_where_it_is_left(self):
        switch = op("host", 2, name="set_stream")
        write, read = kernel(3, "stream7", writes=["x"]), kernel(4, "side", reads=["x"])
        code = "side.wait_stream(torch.cuda.current_stream())"
        self.assert_cure([write, switch, read], f"call {code} before train.py:2", ("before", 2, code))
        self.assertIn("fix: keep stream7 in a variable, and", self.skew("check", [write, switch, switch, read]))

    def test_a_process_with_several_gpus_says_whose_stream_it_means(self):
        remote = {"buf": "x", "gpu": 1}
        ops = [kernel(3, writes=[remote]) | {"gpu": 1, "rank": 0}, kernel(4, "side", reads=[remote]) | {"rank": 0}]
        code = "side.wait_stream(torch.cuda.default_stream(1))"
        self.assert_cure(ops, f"call {code} before train.py:4", ("before", 4, code))

    def test_a_copy_into_a_peer_names_both_ranks(self):
        ops = [op("memcpy", 3, rank=0, src="w", dst={"buf": "x", "gpu": 1}), kernel(4, reads=["x"], rank=1)]
        report = self.skew("check", ops)
        self.assertIn("the default stream of rank 1 wait for the default stream of rank 0 after train.py:3.", report)
        self.assertIn(
            "record an event on rank 0 after train.py:3, and have rank 1 wait for it before train.py:4", report
        )

    def test_a_block_that_is_handed_out_again_needs_record_stream(self):
        ops = [
            op("cache_alloc", dst="x"),
            kernel(3, "side", reads=[{"buf": "x", "offset": 8}]),
            op("cache_free", 5, dst="x"),
            op("cache_alloc", dst="x"),
            kernel(4, writes=["x"]),
        ]
        report = self.assert_cure(
            ops, "call x.record_stream(side) at train.py:3", ("after", 3, "x.record_stream(side)")
        )
        self.assertIn("share a block of the allocator, which took it back at train.py:5", report)
        ops.insert(2, kernel(2, "side", reads=[{"buf": "x", "bytes": 8}]))
        self.assertIn("The same cause gives 1 more", self.skew("check", ops))

    def test_the_host_waits_for_the_programs_own_event(self):
        ops = [
            op("memcpy", 1, src="w", dst="x", stream="side"),
            op("record", 2, event="e", stream="side"),
            op("host", 3, reads=["x"]),
        ]
        self.assert_cure(
            ops, "call done.synchronize() before train.py:3", ("before", 3, "done.synchronize()"), space="pinned"
        )

    def test_the_pipelines_warm_up_is_accepted_and_hides_nothing(self):
        def warm_up(stack):
            calls = [
                op(kind, peer="+1", bytes=4, at=stack, **{side: {"buf": name, "bytes": 4}})
                for kind, side, name in [("send", "src", "w"), ("recv", "dst", "x")] * 2
            ]
            return [op("group_start"), *calls, op("group_end")]

        report = self.skew("check", warm_up(PIPELINE), status=0)
        self.assertRegex(report, r"(?s)^accepted: race.*which nobody reads.*clean: no other fault")
        with_another = self.skew("check", warm_up(PIPELINE), ROOT / "traces/xla-19555.fixed.jsonl", status=0)
        self.assertRegex(with_another, r"2 are clean; \d races? w\w+ accepted")
        self.assertIn("faulty", self.skew("check", warm_up(PIPELINE[:1])))
        self.assertIn("faulty", self.skew("check", [kernel(3, "side", writes=["x"]), *warm_up(PIPELINE)]))


if __name__ == "__main__":
    main()
