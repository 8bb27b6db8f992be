#!/usr/bin/env python3
"""Records JAX and vLLM in pinned releases, and compares their reports with releases.tsv. No GPU is needed.

usage: tests/programs/release_suite.py [BUILD_FOLDER [PATTERN]]

PATTERN is a regular expression that picks rows. The first run for a release installs pip's CUDA wheels of it (4 to 10 GB)
into BUILD_FOLDER/releases, or into the folder that SKEW_RELEASES names. Python 3.12 can install all of them.
"""

import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILD = Path(sys.argv[1] if sys.argv[1:] else "build").resolve()
PATTERN = sys.argv[2] if sys.argv[2:] else "."
RELEASES = Path(os.environ.get("SKEW_RELEASES", BUILD / "releases")).resolve()

# What to install, in this order.
REQUIREMENTS = {
    # This release asks for the jaxlib before its own, with which it aborts, and cannot import a later nvcc.
    "jax-0.4.35": [["jax[cuda12]==0.4.35", "nvidia-cuda-nvcc-cu12==12.6.85"], ["jaxlib==0.4.35"]],
    "jax-0.8.1": [["jax[cuda13]==0.8.1"]],
    "jax-0.10.2": [["jax[cuda13]==0.10.2"]],
    "jax-0.12.1": [["jax[cuda13]==0.12.1"]],
    "vllm-0.20.2": [["vllm==0.20.2"]],
    "vllm-0.36.0": [["vllm==0.36.0"]],
}
OFFLINE = {"HF_HUB_OFFLINE": "1", "VLLM_NO_USAGE_STATS": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}


def install(release: str) -> Path:
    folder = RELEASES / release
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for requirements in REQUIREMENTS[release]:
            subprocess.run([folder / "bin/pip", "install", "--quiet", "--no-cache-dir", *requirements], check=True)
        (folder / "installed").touch()
    return folder / "bin"


def faults_of(row: dict[str, str], output: str, trace: Path) -> list[str]:
    if not output:
        return ["no report"]
    report = json.loads(output)
    verdict = report["verdict"] if report["complete"] else "incomplete"
    faults = [] if verdict == row["verdict"] else [f"{verdict}, not {row['verdict']}"]
    pairs = [
        " with ".join(sorted(finding[end]["name"] for end in ("first", "second"))) for finding in report["findings"]
    ]
    text = "\n".join(pairs) if report["findings"] else trace.read_text()
    return faults + ([] if re.search(row["has"], text, re.DOTALL) else [f"it lacks `{row['has']}`"])


def record(row: dict[str, str], release: str, title: str) -> bool:
    stem = BUILD / "release-traces" / re.sub(r"[^\w.-]+", "_", title)
    stem.parent.mkdir(exist_ok=True)
    trace, log = Path(f"{stem}.jsonl"), Path(f"{stem}.log")
    command = [BUILD / "skew", "record", "--gpus", row["gpus"], "-o", trace, "--check", "--json", "--", "python"]
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | OFFLINE | {"VLLM_CACHE_ROOT": cache}
        environment["PATH"] = f"{install(release)}{os.pathsep}{environment['PATH']}"
        done = subprocess.run(
            command + row["command"].split(), cwd=HERE, env=environment, capture_output=True, text=True, check=False
        )
    log.write_text(done.stderr)
    faults = faults_of(row, done.stdout, trace)
    print(
        f"FAILED  {title}: {'; '.join(faults)}; see {log}" if faults else f"ok      {title}: {row['verdict']}",
        flush=True,
    )
    return not faults


def main() -> None:
    rows = csv.DictReader((HERE / "releases.tsv").read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE)
    runs = [(row, release, f"{release} {row['command']}") for row in rows for release in row["releases"].split()]
    results = [record(*run) for run in runs if re.search(PATTERN, run[2])]
    if not results:
        sys.exit(f"no row of releases.tsv matches `{PATTERN}`")
    sys.exit(not all(results))


main()
