// The work of a framework such as PyTorch on the host, as counts that do not depend on the machine that recorded them.
#pragma once

// An op counts under every kind that it is of, and the costs of the kinds add up.
typedef enum {
    HOST_OPS,         // every op, views and compiled kernels included
    HOST_EAGER,       // those that the dispatcher gives to a GPU
    HOST_BLAS,        // those that go through cuBLAS
    HOST_DNN,         // those that go through cuDNN, or another library of attention
    HOST_COLLECTIVES, // those of a process group
    HOST_BACKWARD,    // those of a backward pass
    HOST_COMPILED,    // those that compiled code calls
    HOST_NODES,       // the nodes that autograd adds to its graph
    HOST_PASSES,      // backward passes
    HOST_MODULES,     // calls of a module
    HOST_GRAPHS,      // calls of a compiled graph
    HOST_TENSORS,     // the tensors in the lists that ops take
    HOST_STREAMS,     // calls of a stream's or an event's methods
    HOST_CALL_KINDS
} HostCallKind;

typedef struct {
    double counts[HOST_CALL_KINDS];
} HostCalls;
