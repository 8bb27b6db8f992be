"""Installed by pip in a new environment, skew records, checks and sweeps outside the checkout.

It builds skew again and fetches the build's tools, so it runs only if SKEW_TEST_PIP is set.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from python.pytest_plugin_test import TESTS
from support.support import SOURCE, main, run


class Pip(unittest.TestCase):
    @unittest.skipUnless(os.environ.get("SKEW_TEST_PIP"), "set SKEW_TEST_PIP to run it")
    def test_it_works_without_the_checkout(self):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            shutil.copytree(SOURCE, folder / "checkout", ignore=shutil.ignore_patterns("build", "build-*", ".git"))
            run(sys.executable, "-m", "venv", folder / "environment")
            programs = folder / "environment/bin"
            run(programs / "pip", "install", folder / "checkout", "pytest")
            shutil.rmtree(folder / "checkout")
            (folder / "test_it.py").write_text(TESTS)
            (folder / "job.py").write_text(TESTS + "fill_twice(2)\n")

            def installed(name, *arguments, status=0):
                return run(programs / name, *arguments, status=status, cwd=folder, PYTHONPATH="")

            self.assertEqual(installed("python", "-c", "import skew_record; print(skew_record.active())"), "False\n")
            installed("skew", "record", "-o", "job.jsonl", "--", programs / "python", "job.py")
            self.assertIn("faulty: 1 finding", installed("skew", "check", "job.jsonl", status=1))
            self.assertEqual(len(installed("skew", "sweep", "gen:ddp", "--gpus", "2,16", "--csv").splitlines()), 3)
            self.assertIn("skew: 1 clean, 1 faulty", installed("pytest", "--skew", "test_it.py::test_fill", status=1))

    def test_one_error_names_every_missing_package(self):
        with tempfile.TemporaryDirectory() as scratch:
            environment = os.environ | {"PKG_CONFIG_LIBDIR": scratch, "PKG_CONFIG_PATH": "", "CMAKE_PREFIX_PATH": ""}
            done = subprocess.run(
                ["cmake", "-S", SOURCE, "-B", scratch], env=environment, capture_output=True, text=True, check=False
            )
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("sudo apt-get install libglib2.0-dev libcjson-dev libsimgrid-dev zlib1g-dev", done.stderr)


if __name__ == "__main__":
    main()
