"""`skew fix --patch`: writes a check's advice into a Python program, and records the result until it is clean.

usage: prove.py SKEW TRACE FOLDER RECORD_FLAG... -- COMMAND...
"""

from __future__ import annotations

import difflib
import io
import json
import os
import shlex
import subprocess
import sys
import tempfile
import tokenize
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import edits
from mirror import Mirror

# One cure can uncover the next fault, so a patch grows over several recordings.
MOST_ROUNDS = 5
STATUSES = {"clean": 0, "faulty": 1, "unknown": 3}
BAD_INPUT = 2


@dataclass
class Report:
    """What `skew check --json` says, with the advised edits of each file."""

    verdict: str
    messages: list[str]
    advised: dict[Path, list[edits.Edit]]


def kind_of(edit: dict[str, Any]) -> tuple[object, ...]:
    return edit["path"], edit["line"], edit["place"], ".record_stream(" in edit["code"]


def read_report(done: subprocess.CompletedProcess[str], mirror: Mirror | None = None) -> Report:
    if not done.stdout:
        sys.stderr.write(done.stderr)
        raise ChildProcessError(f"`{shlex.join(done.args)}` gave no report")
    report = json.loads(done.stdout)
    findings: list[dict[str, Any]] = report["findings"]
    advised = defaultdict(list)
    for entries in (findings, report["warnings"]):
        for finding in (entry for entry in entries if "edits" in entry and "cured_with" not in entry):
            # A cause can need one edit for each of several tensors, all of its own kind and at its own place.
            kinds = {kind_of(edit) for edit in entries[finding["cause"]].get("edits", [])}
            for edit in (edit for edit in finding["edits"] if kind_of(edit) in kinds):
                path = mirror.original(Path(edit["path"])) if mirror else Path(edit["path"])
                advised[path].append(edits.Edit(edit["line"], edit["place"], edit["code"], edit["fallback"]))
    causes = [finding for index, finding in enumerate(findings) if finding["cause"] == index]
    return Report(
        report["verdict"], [f"{entry['kind']}: {entry['message']}" for entry in causes or report["warnings"]], advised
    )


def encoding_of(content: bytes) -> str:
    """A byte order mark stays a part of the text."""
    return tokenize.detect_encoding(io.BytesIO(content).readline)[0].removesuffix("-sig")


@dataclass
class Patch:
    skew: str
    flags: list[str]
    folder: Path
    command: list[str]
    files: dict[Path, bytes] = field(default_factory=dict)

    def record(self) -> Report:
        print(
            f"skew: recording {'a patched copy of ' if self.files else ''}`{shlex.join(self.command)}`", file=sys.stderr
        )
        with tempfile.TemporaryDirectory(prefix="skew-patch-") as scratch:
            home = Path(scratch).resolve()
            mirror = Mirror(home / "program", self.folder, self.command, self.files)
            command = [self.skew, "record", "-o", str(home / "patched.jsonl"), *self.flags, "--check", "--json"]
            done = subprocess.run(
                [*command, "--", *mirror.command],
                cwd=mirror.folder,
                env=os.environ | {"PYTHONPATH": mirror.python_path(), "PWD": str(mirror.folder)},
                capture_output=True,
                text=True,
                errors="replace",
                check=False,
            )
            return read_report(done, mirror)

    def extend(self, report: Report) -> bool:
        """Whether the report's advice adds anything."""
        before = dict(self.files)
        for path, advised in report.advised.items():
            old = self.files.get(path) or path.read_bytes()
            new = edits.apply(old.decode(encoding_of(old)), advised).encode(encoding_of(old))
            if new != old:
                self.files[path] = new
        return self.files != before

    def write_diff(self) -> None:
        for path, content in self.files.items():
            name = os.fsencode(os.path.relpath(path))
            old, new = (io.BytesIO(text).readlines() for text in (path.read_bytes(), content))
            for line in difflib.diff_bytes(difflib.unified_diff, old, new, b"a/" + name, b"b/" + name):
                sys.stdout.buffer.write(line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n")
        sys.stdout.flush()


def prove(patch: Patch, trace: str) -> int:
    check = [patch.skew, "check", "--json", "--", trace]
    report = read_report(subprocess.run(check, capture_output=True, text=True, check=False))
    if any(path.stat().st_mtime > os.path.getmtime(trace) for path in report.advised):
        print("skew: the source is newer than the trace", file=sys.stderr)
        report = patch.record()
    for _ in range(MOST_ROUNDS):
        if not patch.extend(report):
            break
        report = patch.record()
    patch.write_diff()
    if report.verdict == "clean":
        end = (
            "the patched program records clean" if patch.files else "the program is clean, so there is nothing to patch"
        )
        print(f"skew: {end}", file=sys.stderr)
    else:
        lead = (
            "the patch is not proved. With it, and by its line numbers,"
            if patch.files
            else "no patch can be written, and"
        )
        print(f"skew: {lead} the verdict is {report.verdict}", *report.messages, sep="\n\n", file=sys.stderr)
    return STATUSES[report.verdict]


def main() -> int:
    skew, trace, folder, *words = sys.argv[1:]
    split = words.index("--")
    try:
        return prove(Patch(skew, words[:split], Path(folder), words[split + 1 :]), trace)
    except (OSError, SyntaxError, UnicodeError) as error:
        print(f"skew: cannot patch the program: {error}; record it again where it is now", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
