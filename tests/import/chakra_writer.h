// Writes Chakra files, in memory. It needs only GLib.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

// Chakra's own numbers.
enum { CHAKRA_METADATA = 1, CHAKRA_LOAD, CHAKRA_STORE, CHAKRA_COMPUTE, CHAKRA_SEND, CHAKRA_RECV, CHAKRA_COLLECTIVE };
enum {
    CHAKRA_ALL_REDUCE,
    CHAKRA_REDUCE,
    CHAKRA_ALL_GATHER,
    CHAKRA_GATHER,
    CHAKRA_SCATTER,
    CHAKRA_BROADCAST,
    CHAKRA_ALL_TO_ALL,
    CHAKRA_REDUCE_SCATTER,
    CHAKRA_REDUCE_SCATTER_BLOCK,
    CHAKRA_BARRIER,
};

// A node has the attributes of its type. A collective, a send or a receive of 0 `bytes` lacks its size.
typedef struct {
    uint64_t id, type;
    uint64_t after[4]; // data dependencies; 0 is none
    uint64_t us;
    uint64_t bytes; // `comm_size`, or `tensor_size`
    uint64_t collective, peer, tag, flops;
    uint64_t parent; // a control dependency; 0 is none
    bool on_cpu;
    const char *name, *group, *inputs;
    const char *dimensions; // `involved_dim`, as "10"
    const char *extra;      // encoded fields to append, with no zero byte
} ChakraNode;

// A file with its metadata, and no nodes yet.
GString *chakra_file_new(void);
void chakra_file_add(GString *file, ChakraNode node);
// Writes PREFIX.RANK.et.
void chakra_file_save(const GString *file, const char *prefix, uint32_t rank);
