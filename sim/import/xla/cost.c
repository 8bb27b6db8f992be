// A fusion computes only the elements that its root needs. So this walks it from the root back, and finds the share
// of each value that is needed: a slice needs part of its operand, and an update in place none of the old array.
#include "sim/import/xla/cost.h"

#include "sim/import/xla/flops.h"
#include "sim/import/xla/scan.h"

#include <math.h>

typedef struct {
    double share; // from 0 to 1
    bool result;  // it is stored as it is, as a result of the kernel
} Need;

typedef struct {
    double matrix_flops, other_flops;
    MatrixWork largest;
    bool doubles;
} Arithmetic;

// The number of arrays that the instruction updates in place, which are its first operands.
static guint updated_count(const HloInstruction *instruction) {
    guint operands = instruction->operands->len;
    if (hlo_is(instruction, "scatter"))
        return operands >= 3 ? operands / 2 : 0;
    return hlo_is(instruction, "dynamic-update-slice") && operands >= 2;
}

static double update_bytes(const HloInstruction *instruction) {
    if (!hlo_is(instruction, "scatter"))
        return hlo_operand(instruction, 1)->shape->bytes;
    double bytes = 0;
    for (guint i = updated_count(instruction) + 1; i < instruction->operands->len; i++)
        bytes += hlo_operand(instruction, i)->shape->bytes;
    return bytes;
}

static Need need_of_operand(const HloInstruction *instruction, Need need, guint index) {
    double own = instruction->shape->elements, whole = hlo_operand(instruction, index)->shape->elements;
    if (hlo_is_free(instruction))
        return need;
    if (index < updated_count(instruction) && need.result)
        return (Need){0, true};
    if (index >= updated_count(instruction) && updated_count(instruction))
        return (Need){1, false};
    bool slices = hlo_is(instruction, "slice") || hlo_is(instruction, "dynamic-slice") || hlo_is(instruction, "gather");
    if (index == 0 && slices)
        return (Need){fmin(1, need.share * own / fmax(1, whole)), false};
    return (Need){own == whole ? need.share : 1, false};
}

static bool only_moves(const HloInstruction *instruction) {
    static const char *const opcodes[] = {"broadcast", "reshape",     "transpose",     "copy",       "slice",
                                          "pad",       "concatenate", "dynamic-slice", "gather",     "iota",
                                          "reverse",   "custom-call", "partition-id",  "replica-id", NULL};
    return hlo_is_free(instruction) || updated_count(instruction) || g_strv_contains(opcodes, instruction->opcode);
}

static void count_arithmetic(const HloInstruction *instruction, double share, Arithmetic *sum) {
    const HloComputation *inner = hlo_fused(instruction);
    if (inner) {
        for (guint i = 0; i < inner->instructions->len; i++)
            count_arithmetic(inner->instructions->pdata[i], share, sum);
        return;
    }
    MatrixWork work = flops_of_matrix(instruction);
    if (work.dtype && work.flops >= sum->largest.flops)
        sum->largest = work;
    sum->matrix_flops += work.flops;
    const HloArray *result = hlo_shape_array(instruction->shape, 0);
    if (work.dtype || !result || only_moves(instruction))
        return;
    const HloInstruction *input = hlo_operand(instruction, 0);
    double elements = input ? fmax(input->shape->elements, result->elements) : result->elements;
    if (hlo_is(instruction, "fft") || hlo_is(instruction, "sort"))
        elements *= log2(fmax(2, hlo_array_size(result, result->sizes->len - 1)));
    sum->other_flops += share * elements;
    sum->doubles |= hlo_array_dtype(result) == DTYPE_FP64;
}

static void cost_fusion(const HloComputation *fused, KernelCost *cost, Arithmetic *sum) {
    Need *needs = g_new0(Need, fused->instructions->len);
    needs[fused->root->index] = (Need){1, true};
    for (guint i = fused->instructions->len; i-- > 0;) {
        const HloInstruction *instruction = fused->instructions->pdata[i];
        count_arithmetic(instruction, needs[i].share, sum);
        if (hlo_is(instruction, "parameter"))
            cost->read_bytes += needs[i].share * instruction->shape->bytes;
        if (needs[i].result && updated_count(instruction))
            cost->written_bytes += update_bytes(instruction) - needs[i].share * instruction->shape->bytes;
        for (guint k = 0; k < instruction->operands->len; k++) {
            Need more = need_of_operand(instruction, needs[i], k), *need = &needs[hlo_operand(instruction, k)->index];
            *need = (Need){fmin(1, need->share + more.share), need->result || more.result};
        }
    }
    g_free(needs);
}

double cost_workspace_bytes(const HloInstruction *instruction) {
    const char *target = hlo_attribute(instruction, "custom_call_target");
    guint count = instruction->shape->arrays->len;
    const HloArray *last = count > 1 ? hlo_shape_array(instruction->shape, count - 1) : NULL;
    bool library = scan_word(&target, "\"__cu") ||
                   (hlo_is(instruction, "fusion") && hlo_backend(instruction, "custom_fusion_config"));
    return library && last && last->sizes->len == 1 && (!strcmp(last->type, "s8") || !strcmp(last->type, "u8"))
               ? last->bytes
               : 0;
}

KernelCost cost_of_kernel(const HloInstruction *instruction, double written) {
    KernelCost cost = {.written_bytes = written - cost_workspace_bytes(instruction)};
    Arithmetic sum = {0};
    if (hlo_fused(instruction)) {
        cost_fusion(hlo_fused(instruction), &cost, &sum);
    } else {
        count_arithmetic(instruction, 1, &sum);
        for (guint k = 0; k < instruction->operands->len; k++)
            cost.read_bytes +=
                need_of_operand(instruction, (Need){1, true}, k).share * hlo_operand(instruction, k)->shape->bytes;
        if (updated_count(instruction))
            cost.written_bytes = update_bytes(instruction);
    }
    cost.matrix = sum.largest.dtype != DTYPE_NONE;
    cost.flops = round(cost.matrix ? sum.matrix_flops : sum.other_flops);
    cost.dtype = cost.matrix ? sum.largest.dtype : sum.doubles ? DTYPE_FP64 : DTYPE_FP32;
    cost.shape = flops_shape(&sum.largest, sum.matrix_flops);
    cost.read_bytes = round(cost.read_bytes);
    cost.written_bytes = round(fmax(0, cost.written_bytes));
    if (!cost.matrix && hlo_fused(instruction) && cost.read_bytes + cost.written_bytes > 0)
        cost.shape = (KernelShape){SHAPE_FUSED, .bytes = cost.read_bytes + cost.written_bytes};
    return cost;
}
