"""Holds the virtual device to tools/record/device/calls.tsv, against NVIDIA's headers.

Each argument of each call that the device accepts is used by its stand-in, or has a row there. So has each member of
the enumerations and structs of flags and attributes. The compiler's warning on unused parameters vouches for the rest.
"""

import csv
import fnmatch
import functools
import json
import re
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

from support.support import BUILD, SOURCE, main, needs, run

DEVICE = SOURCE / "tools/record/device"
ROWS = list(csv.DictReader((DEVICE / "calls.tsv").read_text().splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE))
HEADERS = ("cuda.h", "cuda_runtime_api.h", "cuda_profiler_api.h", "cublas_v2.h", "cublasLt.h", "nccl.h")
VERSIONS = "13000 2 28"  # of CUDA and NCCL, which the table was written against
TYPES = (
    *("cudaLaunchAttributeID", "cudaGraphInstantiateFlags", "cudaGraphNodeType", "cudaStreamCaptureMode"),
    *("cudaMemcpySrcAccessOrder", "cudaMemcpyAttributes", "CUstreamWaitValue_flags", "CUstreamWriteValue_flags"),
    *("CUstreamBatchMemOpType", "CUevent_flags", "CUstream_flags", "cublasLtMatmulDescAttributes_t"),
    *("cublasLtMatrixLayoutAttribute_t", "ncclConfig_t"),
)
PARAMETERS = r"\(({})\)".format(functools.reduce(lambda inner, _: rf"(?:[^()]|\({inner}\))*", range(4), "[^()]*"))


def split(parameters):
    parts = re.sub(r"\((?:[^()]|\([^()]*\))*\)", lambda inner: inner[0].replace(",", " "), parameters).split(",")
    return [part.strip() for part in parts if part.strip() not in ("", "void")]


@functools.cache
def header_text():
    include = Path(shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc").resolve().parents[1] / "include"
    source = "".join(f"#include <{name}>\n" for name in HEADERS) + "versions CUDA_VERSION NCCL_MAJOR NCCL_MINOR\n"
    done = subprocess.run(
        ["cc", "-E", "-P", "-I", include, "-xc", "-"], input=source, capture_output=True, text=True, check=False
    )
    if done.returncode or f"versions {VERSIONS}" not in done.stdout:
        raise unittest.SkipTest("needs the headers of CUDA 13.0, with cuBLAS and NCCL 2.28")
    return done.stdout


def declared_calls():
    """The names of each call's parameters."""
    found = re.findall(rf"[\w*](?<!return)\s+((?:cu|nccl)\w+)\s*{PARAMETERS}\s*;", header_text())
    return {name: [re.findall(r"\w+", re.sub(r"\[.*", "", part))[-1] for part in split(text)] for name, text in found}


def declared_members(name):
    named = re.search(rf"(?:enum|struct)\s+{name}\s*\{{([^{{}}]*)\}}", header_text())
    body = (named or re.search(rf"\{{([^{{}}]*)\}}\s*{name};", header_text()))[1]
    members = body.split(";") if ";" in body else [member.split("=")[0] for member in body.split(",")]
    return [re.findall(r"\w+", member)[-1] for member in members if member.strip()]


def listed_in(file):
    return set(re.findall(r"\((\w+)\)", (DEVICE / file).read_text()))


@functools.cache
def stand_ins():
    """For each call, whether the device uses each parameter that it declares."""
    text = run("cc", "-E", "-P", "-D_GNU_SOURCE", "-I", SOURCE, *sorted(DEVICE.glob("*.c")))
    defined = re.findall(rf"\b(\w+)\s*{PARAMETERS}\s*\{{", text)
    uses = {name: ["((unused))" not in part for part in split(parameters)] for name, parameters in defined}
    for other, name in re.findall(r'\((\w+)\)\s*__attribute__\(\(alias\("(\w+)"\)', text):
        uses[other] = uses[name]
    return uses


def subjects():
    """All that needs a row, each as a call or a type, and one of its parts."""
    uses, opaque = stand_ins(), listed_in("refused.inc") | listed_in("launching.inc")
    for call, parameters in declared_calls().items():
        if call in listed_in("accepted.inc"):
            yield call, "all"
        elif call not in uses:
            yield call, "absent"
        elif call not in opaque:
            yield from ((call, name) for i, name in enumerate(parameters) if i >= len(uses[call]) or not uses[call][i])
    for name in TYPES:
        yield from ((name, member) for member in declared_members(name))


def covers(row, owner, part):
    """The calls or types of a row may have wildcards, and in its parts `~` stands for a prefix."""
    return any(part == word or (word[0] == "~" and part.endswith(word[1:])) for word in row["parts"].split()) and any(
        fnmatch.fnmatchcase(owner, word) for word in row["of"].split()
    )


# Each call is made with a flag that no release has, and must then make the trace incomplete or fail.
UNKNOWN_FLAG = """
import ctypes, sys
cuda, flag = ctypes.CDLL(None), 1 << 29
def made(create, *arguments):
    handle = ctypes.c_void_p()
    create(ctypes.byref(handle), *arguments)
    return handle
out, size = ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(4096)
stream, event = made(cuda.cudaStreamCreate), made(cuda.cudaEventCreate)
word, graph = made(cuda.cudaMalloc, size), made(cuda.cudaGraphCreate, 0)
host, wide = ctypes.create_string_buffer(4096), ctypes.c_uint64(flag)
cuda.cuStreamWriteValue32_v2(stream, word, 1, 0)
print(eval("cuda." + sys.argv[1]))
"""
FLAGGED_CALLS = (
    *("cudaStreamCreateWithFlags(out, flag)", "cudaEventCreateWithFlags(out, flag)"),
    *("cudaEventRecordWithFlags(event, stream, flag)", "cudaStreamWaitEvent(stream, event, flag)"),
    *("cudaHostAlloc(out, size, flag)", "cudaHostRegister(host, size, flag)", "cudaMallocManaged(out, size, flag)"),
    *("cudaGraphCreate(out, flag)", "cudaGraphInstantiate(out, graph, wide)", "cudaStreamBeginCapture(stream, flag)"),
    *("cuStreamWriteValue32_v2(stream, word, 1, flag)", "cuStreamWaitValue32_v2(stream, word, 1, flag)"),
    *("cuStreamBatchMemOp_v2(stream, 0, None, flag)", "cuMemAddressReserve(out, size, None, None, wide)"),
)


@needs("cc")
class CallTable(unittest.TestCase):
    def test_all_that_is_not_used_has_a_row(self):
        missing = [subject for subject in subjects() if not any(covers(row, *subject) for row in ROWS)]
        self.assertEqual(missing, [], "use each of these, or say in calls.tsv why it cannot matter")

    def test_no_row_is_stale(self):
        found = list(subjects())
        for row in ROWS:
            self.assertIn(row["outcome"], ("modelled", "cannot matter", "only adds order", "assumed", "incomplete"))
            self.assertTrue(row["why"])
            for word in row["of"].split():
                self.assertTrue(any(covers(row | {"of": word}, *subject) for subject in found), word)
            for part in row["parts"].split():
                self.assertTrue(any(covers(row | {"parts": part}, *subject) for subject in found), part)

    def test_an_unknown_flag_is_never_passed_over(self):
        for call in ("cudaStreamCreateWithFlags(out, 1)", *FLAGGED_CALLS):
            with self.subTest(call), tempfile.TemporaryDirectory() as folder:
                trace = Path(folder) / "trace.jsonl"
                status = int(
                    run(BUILD / "skew", "record", "-o", trace, "--", sys.executable, "-B", "-c", UNKNOWN_FLAG, call)
                )
                complete = json.loads(trace.read_text().partition("\n")[0]).get("complete", True)
                self.assertEqual(complete and not status, call not in FLAGGED_CALLS)


main()
