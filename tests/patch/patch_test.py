"""`skew fix --patch` writes statements where Python allows them, and proves them on a copy of the program."""

import sys
import tempfile
import unittest
from pathlib import Path

from support.support import BUILD, SOURCE, main, run

sys.path.insert(0, str(SOURCE / "tools/patch"))
from edits import Edit, apply
from mirror import Mirror

WAIT = "s.wait()"


class Edits(unittest.TestCase):
    def test_statements_land_where_python_allows(self):
        cases = [
            ("s = 1\nif s:\n\tf(1,\n\t  2)\n", 4, "before", "s = 1\nif s:\n\ts.wait()\n\tf(1,\n\t  2)\n"),
            ("s = 1\nf(1,\n  2)", 2, "after", "s = 1\nf(1,\n  2)\ns.wait()\n"),
            ("s = 1\r\nf()\r\n", 2, "before", "s = 1\r\ns.wait()\r\nf()\r\n"),
            ("\ufeffs = 1\n\x0c\nf()\n", 3, "before", "\ufeffs = 1\n\x0c\ns.wait()\nf()\n"),
            ("s = 1\nif s: f()\n", 2, "before", "s = 1\ns.wait()\nif s: f()\n"),
            ("s = 1\nif s:\n  a\nelif f():\n  b\n", 4, "before", "s = 1\ns.wait()\nif s:\n  a\nelif f():\n  b\n"),
            ("def g(s):\n  return f(s)\n", 2, "after", "def g(s):\n  s.wait()\n  return f(s)\n"),
            ("class s: pass\nf()\n", 2, "before", "class s: pass\ns.wait()\nf()\n"),
            ("s = 1\ns = f(s)\n", 2, "after", "s = 1\ns.wait()\ns = f(s)\n"),
            ("s = 1\ntry:\n  a\nexcept E:\n  f()\n", 5, "before", "s = 1\ntry:\n  a\nexcept E:\n  s.wait()\n  f()\n"),
        ]
        for source, line, place, expected in cases:
            with self.subTest(source):
                self.assertEqual(apply(source, [Edit(line, place, WAIT, None)] * 2), expected)

    def test_a_variable_out_of_scope_gives_the_fallback_or_nothing(self):
        source = "def h():\n  s = 1\ndef g():\n  f()\n"
        self.assertEqual(apply(source, [Edit(4, "before", WAIT, None)]), source)
        patched = apply(source, [Edit(4, "before", WAIT, "torch.wait()")])
        self.assertEqual(patched, "def h():\n  s = 1\ndef g():\n  import torch\n  torch.wait()\n  f()\n")

    def test_a_wait_follows_the_statement_that_gives_it_its_work(self):
        cases = [
            ("s = f()\ng()\n", 1, "after", "s = f()\ns.wait()\ng()\n"),
            ("while a:\n  s = f()\n  g()\nh()\n", 2, "loop_end", "while a:\n  s = f()\n  g()\n  s.wait()\nh()\n"),
            (
                "while a:\n def h():\n  s = f()\n  g()\n",
                3,
                "loop_end",
                "while a:\n def h():\n  s = f()\n  s.wait()\n  g()\n",
            ),
        ]
        for source, line, place, expected in cases:
            with self.subTest(source):
                self.assertEqual(apply(source, [Edit(line, place, WAIT, None)]), expected)

    def test_a_dropped_result_is_kept_under_a_name_that_is_free(self):
        edits = [Edit(2, "assign", "s", None), Edit(4, "before", WAIT, None)] * 2
        self.assertEqual(apply("if a:\n  f(\n  1)\ng()\n", edits), "if a:\n  s = f(\n  1)\ns.wait()\ng()\n")
        self.assertEqual(apply("s = 1\nf(\n  1)\ng(s)\n", edits), "s = 1\ns2 = f(\n  1)\ns2.wait()\ng(s)\n")
        inner = "h(\n  f()\n)\ng()\n"
        self.assertEqual(apply(inner, edits), inner)

    def test_a_loop_over_works_leaves_the_programs_variables_alone(self):
        patched = apply("s, work = [], 1\ng(work)\n", [Edit(2, "before", "for work in s: work.wait()", None)])
        self.assertEqual(patched, "s, work = [], 1\nfor work2 in s:\n    work2.wait()\ng(work)\n")

    def test_an_edit_is_not_made_twice(self):
        source = "s = 1\ns.wait()\nf()\n"
        self.assertEqual(apply(source, [Edit(3, "before", WAIT, None)]), source)


class Mirrors(unittest.TestCase):
    def test_the_copy_runs_the_patched_module_and_the_original_stays(self):
        with tempfile.TemporaryDirectory() as scratch:
            project = Path(scratch, "project")
            files = {
                "scripts/train.py": "import net, beside",
                "scripts/beside.py": "print(open('data/words').read())",
                "source/net/__init__.py": "print('old')",
                "data/words": "data",
            }
            for name, text in files.items():
                (project / name).parent.mkdir(parents=True, exist_ok=True)
                (project / name).write_text(text)
            module = project / "source/net/__init__.py"
            for number, script in enumerate(["scripts/train.py", str(project / "scripts/train.py")]):
                mirror = Mirror(
                    Path(scratch, str(number)), project, [sys.executable, script], {module: b"print('new')"}
                )
                self.assertEqual(
                    run(*mirror.command, cwd=mirror.folder, PYTHONPATH=mirror.python_path()), "new\ndata\n"
                )
                self.assertEqual(mirror.original(mirror.of(module)), module)
            self.assertEqual(module.read_text(), "print('old')")


class Usage(unittest.TestCase):
    def test_only_a_recording_can_be_patched(self):
        for flags in [[], ["--prune"], ["--json"]]:
            self.assertEqual(
                run(BUILD / "skew", "fix", "--patch", *flags, SOURCE / "traces/latent-race.jsonl", status=2), ""
            )


if __name__ == "__main__":
    main()
