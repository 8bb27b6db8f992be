// The trace to be repaired: its text, which is never changed, and where its ops, loops and groups lie in it.
#pragma once

#include "sim/trace/trace.h"

typedef struct {
    SkewTrace *trace;
    Program *program;
    char *text;           // with a NUL for each line's end
    GPtrArray *lines;     // char *, by line number; the first is NULL
    const Op **ops;       // by line, or NULL
    const Loop **loops;   // by the line of their `repeat` and of their `end`, or NULL
    char *prefix;         // with which no name in the trace begins
    GPtrArray *rank_sets; // RankSet *: those that added lines have
    bool rankless;        // no op names a rank, so it runs at other GPU counts
    bool any_count;       // and all its numbers are relative, so a repair may name no rank either
    uint32_t reach;       // how many GPUs away its accesses go
    uint64_t budget;      // for the interleavings of each draft
} Original;

Original *original_open(const char *path, const SkewInputOptions *options, GError **error);
void original_free(Original *original);

// The `group_end` that queues a held NCCL op of `rank`. `levels`, unless NULL, is set to how many groups are open
// there.
const Op *original_group_end(const Original *original, const Op *op, uint32_t rank, uint32_t *levels);

// A gap is named by the line that follows it. These give the gap next to an op, or next to the loop around it that
// lies directly in the loop `level`.
uint32_t gap_before(const Original *original, const Op *op, uint32_t level);
uint32_t gap_after(const Original *original, const Op *op, uint32_t level);

// The innermost loop around both.
uint32_t common_loop(const Original *original, const Op *a, const Op *b);
