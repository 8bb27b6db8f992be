#include "sim/import/xla/collective.h"

#include "sim/import/xla/groups.h"
#include "sim/import/xla/kernel.h"
#include "sim/trace/program.h"

#include <math.h>

// A combined collective takes a line for each array in each group. Past this many, each group gets one line.
enum { MAX_COMBINED_LINES = 256 };

// OP_KIND_COUNT for an instruction that is no collective.
static OpKind trace_op(const HloInstruction *instruction) {
    static const struct {
        const char *opcode;
        OpKind kind;
    } ops[] = {{"all-reduce", OP_ALL_REDUCE},         {"all-gather", OP_ALL_GATHER},
               {"reduce-scatter", OP_REDUCE_SCATTER}, {"all-to-all", OP_ALL_TO_ALL},
               {"ragged-all-to-all", OP_ALL_TO_ALL},  {"collective-broadcast", OP_BROADCAST}};
    for (size_t i = 0; i < G_N_ELEMENTS(ops); i++)
        if (hlo_is(instruction, ops[i].opcode))
            return ops[i].kind;
    return OP_KIND_COUNT;
}

const HloInstruction *collective_within(const HloInstruction *instruction) {
    const HloInstruction *found = op_is_collective(trace_op(instruction)) ? instruction : NULL;
    const HloComputation *inner = hlo_fused(instruction);
    for (guint i = 0; inner && !found && i < inner->instructions->len; i++)
        found = collective_within(inner->instructions->pdata[i]);
    return found;
}

static OpRecord collective_record(const Lowering *lowering, const Launch *launch, const HloInstruction *op,
                                  const GArray *group, const HloArray *array) {
    OpRecord record = launch_record(lowering, launch, trace_op(op));
    output_set_comm(lowering->output, &record, output_gpu_set(lowering->output, group, NULL));
    if (hlo_is(op, "collective-broadcast")) {
        record.peer = absolute_peer(g_array_index(group, uint32_t, 0));
        lowering->output->numbered = true;
    }
    if (array)
        record.dtype = hlo_array_dtype(array);
    return record;
}

static void put_arrays(const Lowering *lowering, const Launch *launch, const GPtrArray *groups) {
    guint count = launch->outputs->len;
    if (count > 1)
        lowering_put(lowering, (OpRecord){.kind = OP_GROUP_START});
    for (guint i = 0; i < count; i++) {
        const SliceAccess *input = launch_access(launch->inputs, i), *output = launch_access(launch->outputs, i);
        for (guint k = 0; k < groups->len; k++) {
            OpRecord record = collective_record(lowering, launch, launch->op, groups->pdata[k], input->array);
            record.src = lowering_region(lowering, input->slice);
            record.dst = lowering_region(lowering, output->slice);
            output_put(lowering->output, &record);
        }
    }
    if (count > 1)
        lowering_put(lowering, (OpRecord){.kind = OP_GROUP_END});
}

// One collective of the whole size, and then the accesses. A collective touches only its own GPU's buffers, so
// the races are the same as if it made them itself.
static void put_by_size(const Lowering *lowering, const Launch *launch, const HloInstruction *op,
                        const GPtrArray *groups) {
    double read = 0;
    for (guint i = 0; i < op->operands->len; i++)
        read += hlo_operand(op, i)->shape->bytes;
    // The shape of a start may hold its operands too.
    double written =
        op->shape->bytes - (g_str_has_suffix(op->opcode, "-start") && !hlo_is(op, "all-reduce") ? read : 0);
    for (guint k = 0; k < groups->len; k++) {
        OpRecord record = collective_record(lowering, launch, op, groups->pdata[k], hlo_shape_array(op->shape, 0));
        record.bytes = given(fmin(fmax(read, written), (double)(MAX_BYTES - 1)));
        output_put(lowering->output, &record);
    }
    kernel_lower_accesses(lowering, launch);
}

static void lower_one(const Lowering *lowering, const Launch *launch, const HloInstruction *op) {
    const HloHeader *header = &lowering->module->header;
    g_autoptr(GPtrArray) groups = groups_of_collective(header, op);
    if (!groups) {
        lowering_fail(lowering, op,
                      "the `replica_groups` of `%.80s` are not distinct devices of %u replicas and %u partitions, in a "
                      "form that skew reads; dump the program again, or write them as {{0,1},{2,3}}",
                      op->name, header->replicas, header->partitions);
    } else if (hlo_is(op, "ragged-all-to-all") && op == launch->op) {
        output_assume(lowering->output, "a ragged-all-to-all fills its buffers, evenly", launch->site->name);
        if (launch->inputs->len && launch->outputs->len == 1)
            put_arrays(lowering, launch, groups);
        kernel_lower_accesses(lowering, launch); // it also reads offsets and sizes
    } else if (op != launch->op ||
               (groups->len > 1 && launch->outputs->len > MAX(1, MAX_COMBINED_LINES / groups->len))) {
        put_by_size(lowering, launch, op, groups);
    } else if (launch_check_paired(lowering, launch)) {
        put_arrays(lowering, launch, groups);
    }
}

static void lower_all(const Lowering *lowering, const Launch *launch, const HloInstruction *op) {
    const HloComputation *inner = hlo_fused(op);
    if (op_is_collective(trace_op(op)))
        lower_one(lowering, launch, op);
    for (guint i = 0; inner && i < inner->instructions->len; i++)
        lower_all(lowering, launch, inner->instructions->pdata[i]);
}

void collective_lower(const Lowering *lowering, const Launch *launch) {
    lower_all(lowering, launch, launch->op);
}
