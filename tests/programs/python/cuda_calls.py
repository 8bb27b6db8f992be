"""Runs a program of tests/record/random_calls.py, whose lines call the virtual device through ctypes.

Each line's calls get its number as their source location.
"""

import ctypes
import struct
import sys
from ctypes import byref, c_size_t, c_void_p
from pathlib import Path

cuda = ctypes.CDLL(None)
SIZE = 64


def entry(name, body):
    return (
        f".visible .entry {name}(.param .u64 p, .param .u64 q, .param .u32 v) {{\n"
        ".reg .b32 %r<4>;\n.reg .b64 %rd<4>;\n.reg .pred %p<2>;\n"
        f"ld.param.u64 %rd1, [p];\nld.param.u64 %rd2, [q];\nld.param.u32 %r2, [v];\n{body}\nret;\n}}\n"
    )


COPY = "ld.global.u32 %r1, [%rd1];\nst.global.u32 [%rd2], %r1;"
PTX = ".version 8.0\n.target sm_90\n.address_size 64\n" + "".join(
    (
        entry("copy", COPY),
        entry("add", "red.global.add.u32 [%rd2], %r2;"),
        entry("read_early", "ld.global.u32 %r1, [%rd1];\ngriddepcontrol.wait;\nst.global.u32 [%rd2], %r1;"),
        entry("send", "st.global.u32 [%rd1], %r2;\nmembar.sys;\nst.volatile.global.u32 [%rd2], %r2;"),
        entry(
            "receive",
            "L:\nld.volatile.global.u32 %r1, [%rd2];\nsetp.lt.u32 %p1, %r1, %r2;\n@%p1 bra L;\nld.global.u32 %r3, [%rd1];",
        ),
    )
)


def call(name, *arguments):
    """Every integer is passed as a whole register."""
    status = getattr(cuda, name)(*(c_void_p(value) if isinstance(value, int) else value for value in arguments))
    if status:
        sys.exit(f"{name} gave {status}")


def new(name, *arguments):
    made = c_void_p()
    call(name, byref(made), *arguments)
    return made.value


def words(*values):
    return (c_size_t * len(values))(*values)


def poll(name, handle):
    while getattr(cuda, name)(c_void_p(handle)):
        pass


def on(gpu, name, *arguments):
    call("cudaSetDevice", gpu)
    return new(name, *arguments)


def kernel_arguments(name, first, second, value):
    values = words(first, second, value)
    pointers = words(*(ctypes.addressof(values) + 8 * i for i in range(3)))
    pointers.keeps = values
    return new("cuModuleGetFunction", MODULE, name.encode()), pointers


def launch(name, stream, first, second, value=1):
    function, arguments = kernel_arguments(name, first, second, value)
    early = ctypes.create_string_buffer(struct.pack("IIi60x", 6, 0, name == "read_early"))
    config = struct.pack("6IQQQI", *[1] * 6, 0, stream, ctypes.addressof(early), 1)
    call("cuLaunchKernelEx", config, function, arguments, 0)


def kernel_node(name, graph, after, first, second):
    function, arguments = kernel_arguments(name, first, second, 1)
    parameters = struct.pack("Q7IQQ", function, *[1] * 6, 0, ctypes.addressof(arguments), 0)
    return new("cudaGraphAddKernelNode", graph, words(*after), len(after), parameters)


def change_kernel(executable, node, first, second):
    function, arguments = kernel_arguments("copy", first, second, 1)
    parameters = struct.pack("Q7IQQ", function, *[1] * 6, 0, ctypes.addressof(arguments), 0)
    call("cudaGraphExecKernelNodeSetParams", executable, node, parameters)


def end_capture(stream):
    graph = c_void_p()
    call("cudaStreamEndCapture", stream, byref(graph))
    return graph.value


def copy_batch(stream, to, source, size, order):
    attributes = struct.pack("6i", order, 0, 0, 0, 0, 0)
    call("cuMemcpyBatchAsync_v2", words(to), words(source), words(size), 1, attributes, words(0), 1, stream)


def blas(stream, on_device, workspace):
    handle = new("cublasCreate_v2")
    call("cublasSetStream_v2", handle, stream)
    call("cublasSetPointerMode_v2", handle, on_device)
    call("cublasSetWorkspace_v2", handle, workspace, 4 if workspace else 0)
    return handle


def declare(index, *arguments):
    """Calls an entry of skew_record.h's table."""
    table = (c_void_p * 13).in_dll(cuda, "skew_recorder_v1")
    ctypes.CFUNCTYPE(None, *[c_void_p] * len(arguments))(table[index])(*arguments)


def host(writes, address, size):
    access = words(writes, address, size, 0, 0)
    declare(1, words(0, ctypes.addressof(access), 1, 0, 0, 0, 0, 0, 0))


def pageable():
    memory = ctypes.create_string_buffer(SIZE)
    KEPT.append(memory)
    declare(3, memory, SIZE, b"pageable")
    return ctypes.addressof(memory)


def communicators():
    comms = words(0, 0)
    call("ncclCommInitAll", comms, 2, 0)
    return comms


KEPT, MODULE, RESULT = [], new("cuModuleLoadData", PTX.encode()), words(0)
for number, line in enumerate(Path(sys.argv[1]).read_text().splitlines(), 1):
    cuda.skew_python_begin(-1, b"", f"line:{number}".encode(), False)
    exec(line)  # noqa: S102
    cuda.skew_python_end(None, c_size_t(0), False, ctypes.c_double(0), b"")
