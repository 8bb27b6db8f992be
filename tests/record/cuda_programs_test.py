"""Records the CUDA programs of tests/programs/cuda/expected.tsv, which the build compiles where nvcc is installed."""

import csv
import json
import subprocess
import tempfile
import unittest
from pathlib import Path

from support.support import BUILD, SOURCE, main, run

PROGRAMS = SOURCE / "tests/programs"


class CudaPrograms(unittest.TestCase):
    def record(self, row):
        program = BUILD / "tests/programs" / Path(row["program"]).stem
        if not program.exists():
            self.skipTest("needs nvcc, and the libraries that the program uses")
        annotations = [] if row["annotations"] == "-" else ["--annotations", PROGRAMS / row["annotations"]]
        arguments = [] if row["arguments"] == "-" else row["arguments"].split()
        with tempfile.TemporaryDirectory() as folder:
            trace = Path(folder) / "trace.jsonl"
            run(BUILD / "skew", "record", "-o", trace, *annotations, "--", program, *arguments)
            checked = subprocess.run([BUILD / "skew", "check", "--json", trace], capture_output=True, check=False)
            report = json.loads(checked.stdout)
            kinds = {finding["kind"] for finding in report["findings"]} or {report["verdict"]}
            self.assertEqual(kinds, {row["verdict"]})
            if row["trace_has"] != "-":
                self.assertIn(row["trace_has"], trace.read_text())
            if row["verdict"] == "clean":
                run(BUILD / "skew", "run", trace)


def add_tests():
    lines = (PROGRAMS / "cuda/expected.tsv").read_text().splitlines()
    for row in csv.DictReader(lines, delimiter="\t", quoting=csv.QUOTE_NONE):
        words = [Path(row["program"]).stem, *row["arguments"].split(), "annotated" * (row["annotations"] != "-")]
        name = "_".join(["test", *filter(lambda word: word not in ("", "-"), words)])
        setattr(CudaPrograms, name, lambda self, row=row: self.record(row))


add_tests()
main()
