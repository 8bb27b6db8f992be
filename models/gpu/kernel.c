#include "models/gpu/kernel.h"

typedef struct {
    double flops, bytes;
} Totals;

// The product of 8-bit operands is stored in 16 bits.
static Totals matmul_totals(const KernelShape *shape, double element_bytes) {
    double batch = MAX(shape->batch, 1), operands = (shape->m + shape->n) * shape->k;
    return (Totals){2 * batch * shape->m * shape->n * shape->k,
                    batch * (operands * element_bytes + shape->m * shape->n * MAX(element_bytes, 2))};
}

// A causal mask hides a triangle of the scores. The forward pass makes two products with the scores, and the backward
// pass five, since it computes them again. The backward pass also moves a gradient for each tensor.
static Totals attention_totals(const KernelShape *shape, double element_bytes) {
    double side = shape->causal ? MIN(shape->queries, shape->keys) : 0, batch = MAX(shape->batch, 1);
    double scores = shape->queries * shape->keys - side * (side - 1) / 2;
    double rows = shape->heads * shape->queries + (shape->kv_heads > 0 ? shape->kv_heads : shape->heads) * shape->keys;
    return (Totals){(shape->backward ? 10 : 4) * batch * shape->heads * scores * shape->head,
                    (shape->backward ? 4 : 2) * batch * rows * shape->head * element_bytes};
}

static Totals totals_of(const KernelWork *work) {
    if (!work->shape)
        return (Totals){work->flops, work->mem_bytes};
    return (work->shape->kind == SHAPE_MATMUL ? matmul_totals : attention_totals)(work->shape,
                                                                                  DTYPE_BYTES[work->dtype]);
}

double kernel_flops(const KernelWork *work) {
    return totals_of(work).flops;
}

Demand kernel_demand(const SkewSystem *system, const KernelWork *work) {
    if (work->has_us)
        return gpu_timed_demand(system, work->us, work->sms);
    Totals totals = totals_of(work);
    return gpu_roofline_demand(system, totals.flops, totals.bytes, work->dtype, work->sms);
}
