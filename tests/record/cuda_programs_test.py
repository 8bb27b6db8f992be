"""Records the CUDA programs of tests/programs/cuda/expected.tsv, which the build compiles where nvcc is installed."""

import csv
import json
import subprocess
import tempfile
import unittest
from pathlib import Path

from support.support import BUILD, SOURCE, main, run

PROGRAMS = SOURCE / "tests/programs"
# The broken programs that lack more than one wait.
CAUSES = {"peer_ring": 2}
# Parts of the cures of broken programs, whose sources lie in the current folder.
CURES = {
    "batch_copy_reads_early": "cudaMemcpySrcAccessOrderStream",
    "graph_use_after_free": r"keep the memory that graph_use_after_free.cu:\d+ frees until after graph_use",
    "nccl_finalize_flushes": r"cudaEventRecord\(event, stream\[g\]\) .* cudaStreamWaitEvent\(0, event\)",
    "pdl_read": "in 'reads_early', read it only after cudaGridDependencySynchronize",
    "peer_ring": "cudaEventRecord on the stream of peer_ring.cu",
    "struct_arguments": r"cudaEventRecord\(event, first\) .* cudaStreamWaitEvent\(second, event\)",
}


class CudaPrograms(unittest.TestCase):
    def assert_short_findings(self, report, count):
        findings = report.split("\n\n")[:-1]
        self.assertEqual(len(findings), count, report)
        self.assertLessEqual(max(len(finding.splitlines()) for finding in findings), 20, report)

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
            if "broken" in arguments[:1] and report["findings"]:
                text = run(BUILD / "skew", "check", trace, status=1, cwd=(PROGRAMS / row["program"]).parent)
                self.assert_short_findings(text, CAUSES.get(program.name, 1))
                self.assertRegex(text, f"fix: .*{CURES.get(program.name, '')}")
                self.assertNotRegex(text, r"work.wait|\bline \d")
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
