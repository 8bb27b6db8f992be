// What the files that lower instructions share: the state of the walk, and an instruction with its buffers found.
#pragma once

#include "sim/import/xla/assignment.h"
#include "sim/import/xla/hlo.h"
#include "sim/import/xla/output.h"

// How the runtime carries out a collective-permute. A dump does not say.
typedef enum { PERMUTE_NCCL, PERMUTE_MEMCPY, PERMUTE_READY, PERMUTE_READY_DONE, PERMUTE_COUNT } PermuteProtocol;

typedef struct {
    Output *output;
    const HloModule *module;
    const Assignment *assignment;
    const char *prefix; // in front of buffer names, to keep modules apart
    PermuteProtocol protocol;
    GpuSet *gpu_set;    // the module's GPUs
    const char *stream; // where work goes now; NULL for the main stream
} Lowering;

typedef struct {
    BufferSlice *slice;
    const HloArray *array;
} SliceAccess;

typedef struct {
    const HloInstruction *op;   // says what is done
    const HloInstruction *site; // gives the name and the buffers: `op`, or the async-start that wraps it
    GArray *inputs, *outputs;   // SliceAccess, in order, without the arrays that have no bytes
    GPtrArray *locations;       // char *: its source lines
} Launch;

// Fails at the instruction's line, unless something has failed already.
void lowering_fail(const Lowering *lowering, const HloInstruction *instruction, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

// Appends the accesses to the arrays under tuple path `path` of an instruction's result.
void lowering_find(const Lowering *lowering, const HloInstruction *instruction, const char *path, GArray *accesses);

// Writes the module's allocations, and a view for each shared value that the dry run used.
void lowering_declare_buffers(const Lowering *lowering);

RegionRecord lowering_region(const Lowering *lowering, BufferSlice *slice);

// Writes an op of all the module's GPUs.
void lowering_put(const Lowering *lowering, OpRecord record);

void launch_init(Launch *launch, const Lowering *lowering, const HloInstruction *op, const HloInstruction *site);
// The same, with no inputs or outputs yet.
void launch_init_bare(Launch *launch, const Lowering *lowering, const HloInstruction *op, const HloInstruction *site);
void launch_clear(Launch *launch);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Launch, launch_clear)

static inline const SliceAccess *launch_access(const GArray *accesses, guint index) {
    return &g_array_index(accesses, SliceAccess, index);
}

// Whether the launch has one output for each input, and fails if not.
bool launch_check_paired(const Lowering *lowering, const Launch *launch);

// A record with the launch's name, source lines and stream.
OpRecord launch_record(const Lowering *lowering, const Launch *launch, OpKind kind);
// Writes a record as an op of `gpu_set`, outside NCCL.
void launch_put(const Lowering *lowering, OpRecord record, GpuSet *gpu_set);
// Copies each input to its output, on each GPU of `gpu_set`.
void launch_put_copies(const Lowering *lowering, const Launch *launch, GpuSet *gpu_set);
