"""What the Python tests share.

Each is run as `PYTHONPATH=tests python3 tests/FOLDER/NAME_test.py BUILD_FOLDER [TEST...]`.
"""

import os
import shutil
import subprocess
import sys
import unittest
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv[1]).resolve()


def run(*command, status=0, cwd=None, stdin="", **environment):
    """Returns the output of a command, which must end with `status`."""
    words = [str(word) for word in command]
    env = os.environ | {name: str(value) for name, value in environment.items()}
    done = subprocess.run(words, cwd=cwd, env=env, input=stdin, capture_output=True, text=True, check=False)
    if done.returncode != status:
        raise AssertionError(f"{' '.join(words)} ended with {done.returncode}:\n{done.stdout[-3000:]}{done.stderr}")
    return done.stdout


def needs(*programs):
    """Skips a test where a program is absent."""
    absent = [program for program in programs if not shutil.which(program)]
    return unittest.skipIf(absent, f"needs {', '.join(absent)}")


def main():
    """Runs the tests, and reports those that skipped as GLib does."""
    result = unittest.main(argv=[sys.argv[0], *sys.argv[2:]], exit=False).result
    for number, (test, reason) in enumerate(result.skipped, 1):
        print(f"ok {number} {Path(sys.argv[0]).stem} {test.id().removeprefix('__main__.')} # SKIP {reason}")
    sys.exit(not result.wasSuccessful())
