"""The two promises: what a release stored still opens, and what was written against it still works.

Each folder of tests/data/released has the files that one release wrote, its headers, some commands on those files, and
in answers.json the exit statuses, JSON keys and flags that it gave for them.
"""

import json
import re
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from support.support import BUILD, SOURCE, main, needs, run

RELEASES = sorted((SOURCE / "tests/data/released").iterdir())
HEADERS = {"skew.h": SOURCE / "sim", "skew_record.h": SOURCE / "tools/record"}
PACKAGES = ("glib-2.0", "libcjson", "simgrid", "zlib")


def key_paths(value, path=""):
    if isinstance(value, list):
        return {found for item in value for found in key_paths(item, path)}
    members = value.items() if isinstance(value, dict) else ()
    return {found for key, item in members for found in (f"{path}.{key}", *key_paths(item, f"{path}.{key}"))}


def answer(command, folder):
    words = [BUILD / "skew", *command.split()]
    if command.endswith("--help"):
        return set(re.findall(r"--[a-z][a-z-]+", run(*words)))
    done = subprocess.run([*words, "--json"], cwd=folder, capture_output=True, text=True, check=False)
    return {f"exit {done.returncode}", *key_paths(json.loads(done.stdout or "{}"))}


def without_comments(header):
    return re.sub(r"//.*", "", header.read_text())


class Promises(unittest.TestCase):
    def each_release(self):
        self.assertTrue(RELEASES)
        for release in RELEASES:
            with self.subTest(release.name), tempfile.TemporaryDirectory() as scratch:
                yield Path(shutil.copytree(release, Path(scratch, "release")))

    def test_commands_keep_their_statuses_keys_and_flags(self):
        for folder in self.each_release():
            for command, then in json.loads((folder / "answers.json").read_text()).items():
                self.assertEqual(set(then) - answer(command, folder), set(), command)

    def test_headers_keep_their_names(self):
        for folder in self.each_release():
            for name, home in HEADERS.items():
                then, now = (set(re.findall(r"(?i)\bskew\w+", without_comments(at / name))) for at in (folder, home))
                self.assertEqual(then - now, set(), name)

    @needs("cc", "pkg-config")
    def test_functions_keep_their_types(self):
        """A prototype of the release that differs from today's is a conflicting declaration."""
        for folder in self.each_release():
            prototypes = re.findall(r"^\w[\w *]*\bskew_\w+\([^;{]*;", without_comments(folder / "skew.h"), re.MULTILINE)
            self.assertGreater(len(prototypes), 50)
            flags = run("pkg-config", "--cflags", "glib-2.0").split()
            source = "\n".join(["#include <skew.h>", *prototypes])
            run("cc", "-fsyntax-only", "-xc", "-", f"-I{HEADERS['skew.h']}", *flags, stdin=source)

    @needs("cc", "pkg-config")
    def test_a_program_of_the_first_release_still_works(self):
        client = SOURCE / "tests/data/client_of_ebe2ba8.c"
        flags = ["-Werror=implicit-function-declaration", *run("pkg-config", "--cflags", "--libs", *PACKAGES).split()]
        with tempfile.TemporaryDirectory() as scratch:
            first = shutil.copytree(SOURCE / "tests/data/released/ebe2ba8", Path(scratch, "release"))
            run("cc", "-fsyntax-only", client, f"-I{first}", *flags)
            program = Path(scratch, "client")
            run("cc", client, f"-I{HEADERS['skew.h']}", BUILD / "libskew.a", *flags, "-lstdc++", "-lm", "-o", program)
            self.assertEqual(run(program, cwd=first), "all is as it was\n")


main()
