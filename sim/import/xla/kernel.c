#include "sim/import/xla/kernel.h"

#include "sim/import/xla/cost.h"
#include "sim/import/xla/scan.h"

#include <math.h>

// Far beyond any real kernel, and within what a trace may say.
#define MAX_WORK 1e20

static GArray *regions_of(const Lowering *lowering, const GArray *accesses) {
    GArray *regions = g_array_new(false, false, sizeof(RegionRecord));
    for (guint i = 0; i < accesses->len; i++) {
        RegionRecord region = lowering_region(lowering, launch_access(accesses, i)->slice);
        g_array_append_val(regions, region);
    }
    return regions;
}

static void put_kernel(const Lowering *lowering, const Launch *launch, OpRecord record) {
    g_autoptr(GArray) reads = regions_of(lowering, launch->inputs), writes = regions_of(lowering, launch->outputs);
    record.reads = region_list(reads);
    record.writes = region_list(writes);
    lowering_put(lowering, record);
}

void kernel_lower_accesses(const Lowering *lowering, const Launch *launch) {
    OpRecord record = launch_record(lowering, launch, OP_KERNEL);
    record.us = given(0);
    put_kernel(lowering, launch, record);
}

// The first `bytes` of a slice, or of STAGING for NULL.
static RegionRecord front_of(const Lowering *lowering, BufferSlice *slice, uint64_t bytes) {
    RegionRecord region = slice ? lowering_region(lowering, slice) : (RegionRecord){.buf = STAGING};
    if (!slice)
        lowering->output->staging_bytes = MAX(lowering->output->staging_bytes, bytes);
    region.bytes = given((double)bytes);
    return region;
}

static void put_copy(const Lowering *lowering, const Launch *launch, BufferSlice *from, BufferSlice *to,
                     uint64_t bytes) {
    OpRecord record = launch_record(lowering, launch, OP_MEMCPY);
    record.src = front_of(lowering, from, bytes);
    record.dst = front_of(lowering, to, bytes);
    record.sync = !from || !to;
    launch_put(lowering, record, lowering->gpu_set);
}

void kernel_lower_host_transfer(const Lowering *lowering, const Launch *launch) {
    for (guint i = 0; i < launch->inputs->len; i++) {
        BufferSlice *slice = launch_access(launch->inputs, i)->slice;
        put_copy(lowering, launch, slice, NULL, slice->bytes);
    }
    for (guint i = 0; i < launch->outputs->len; i++) {
        BufferSlice *slice = launch_access(launch->outputs, i)->slice;
        put_copy(lowering, launch, NULL, slice, slice->bytes);
    }
}

static BufferSlice *largest(const GArray *accesses, bool on_host) {
    BufferSlice *best = NULL;
    for (guint i = 0; i < accesses->len; i++) {
        BufferSlice *slice = launch_access(accesses, i)->slice;
        if (slice->allocation->on_host == on_host && (!best || slice->bytes > best->bytes))
            best = slice;
    }
    return best;
}

// Offloading slices an array in host memory, which takes the time of a copy over PCIe. The slice's place is known
// only at run time, so the copy uses the array's front, and the accesses that follow it cover the whole.
static bool lower_offload(const Lowering *lowering, const Launch *launch, const KernelCost *cost) {
    BufferSlice *to = largest(launch->outputs, true), *from = largest(launch->inputs, !to);
    to = to ? to : largest(launch->outputs, false);
    if (!from || !to || cost->matrix || hlo_is(launch->op, "custom-call"))
        return false;
    put_copy(lowering, launch, from, to, (uint64_t)fmin(cost->written_bytes, (double)MIN(from->bytes, to->bytes)));
    kernel_lower_accesses(lowering, launch);
    return true;
}

static bool is_plain_copy(const Launch *launch) {
    return hlo_is(launch->op, "copy") && launch->inputs->len == 1 && launch->outputs->len == 1 &&
           launch_access(launch->inputs, 0)->slice->bytes == launch_access(launch->outputs, 0)->slice->bytes;
}

bool kernel_is_idle(const HloInstruction *instruction) {
    static const char *const idle[] = {"AllocateBuffer", "CreateBuffer", "Pin", "Unpin", "NopReturnToken", NULL};
    g_autofree char *target = scan_quoted(hlo_attribute(instruction, "custom_call_target"));
    return target && g_strv_contains(idle, target);
}

void kernel_lower(const Lowering *lowering, const Launch *launch) {
    if (kernel_is_idle(launch->op))
        return;
    if (is_plain_copy(launch)) {
        launch_put_copies(lowering, launch, lowering->gpu_set);
        return;
    }
    double written = 0;
    for (guint i = 0; i < launch->outputs->len; i++)
        written += launch_access(launch->outputs, i)->array->bytes;
    KernelCost cost = cost_of_kernel(launch->op, written);
    if (lower_offload(lowering, launch, &cost))
        return;
    g_autofree char *target = scan_quoted(hlo_attribute(launch->op, "custom_call_target"));
    if (target && !cost.matrix)
        output_assume(lowering->output,
                      "custom calls touch only their operands and results, and take the time to move those bytes",
                      target);
    OpRecord record = launch_record(lowering, launch, OP_KERNEL);
    record.flops = fmin(cost.flops, MAX_WORK);
    record.mem_bytes = fmin(cost.read_bytes + cost.written_bytes, MAX_WORK);
    record.dtype = cost.dtype;
    record.shape = cost.shape;
    put_kernel(lowering, launch, record);
}
