"""Records random programs of CUDA calls, and compares each check with the twin's answer for what the calls mean.

SKEW_TEST_SEED and SKEW_TEST_COUNT draw other programs.
"""

import json
import os
import random
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from record.random_calls import draw
from support.support import BUILD, SOURCE, main, run

FIRST, COUNT = int(os.environ.get("SKEW_TEST_SEED", "1")), int(os.environ.get("SKEW_TEST_COUNT", "120"))


def ask_twin(traces):
    text = "\f".join("".join(json.dumps(op) + "\n" for op in ops) for ops in traces)
    return [json.loads(line) for line in run(BUILD / "tests/twin_probe", stdin=text).splitlines()]


def twin_faults(ops, texts):
    """Each as its kind and the places of its two calls."""
    found = (re.search(r"^(\S+) .*?lines? (\d+).* and (?:line )?(\d+)", text).groups() for text in texts)
    return {(kind, *sorted(ops[int(line) - 1]["at"] for line in lines)) for kind, *lines in found}


def check_recording(program):
    with tempfile.TemporaryDirectory() as folder:
        lines = Path(folder) / "lines"
        lines.write_text("\n".join(program.lines))
        command = [BUILD / "skew", "record", "-o", Path(folder) / "trace.jsonl", "--check", "--json", "--"]
        command += [sys.executable, "-SB", SOURCE / "tests/programs/python/cuda_calls.py", lines]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout, done.stderr
    return json.loads(done.stdout)


def objection(ops, answer, report):
    """How the check of the recording differs from the twin's answer, or None."""
    found = {(each["kind"], *sorted((each["first"]["at"], each["second"]["at"]))) for each in report["findings"]}
    true, needed = twin_faults(ops, answer["findings"]), twin_faults(ops, answer["neighbours"])
    if report["verdict"] != answer["verdict"]:
        return f"it is {report['verdict']}, not {answer['verdict']}: {found or true or report['assumes']}"
    return f"it has {found - true}, and lacks {needed - found}" if found - true or needed - found else None


class RandomCalls(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.programs = [draw(random.Random(seed)) for seed in range(FIRST, FIRST + COUNT)]
        cls.reports = [check_recording(program) for program in cls.programs]

    def objections(self, traces):
        found = map(objection, traces, ask_twin(traces), self.reports)
        return {seed: text for seed, text in enumerate(found, FIRST) if text}

    def test_recordings_agree_with_the_twin(self):
        self.maxDiff = None
        self.assertEqual(self.objections([program.ops for program in self.programs]), {})
        faulty = sum(report["verdict"] == "faulty" for report in self.reports)
        self.assertTrue(COUNT / 4 < faulty < COUNT * 3 / 4, f"{faulty} of {COUNT} are faulty")

    def test_a_wrong_meaning_is_noticed(self):
        for lost in ("device_sync", "stream_sync", "event_sync"):
            with self.subTest(lost):
                traces = [[op for op in program.ops if op.get("op") != lost] for program in self.programs]
                self.assertTrue(self.objections(traces))


main()
