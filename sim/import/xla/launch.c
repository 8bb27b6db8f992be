#include "sim/import/xla/launch.h"

#include <inttypes.h>

#define OTHER_COMPILATION                                                                                              \
    "that file is cut short or from another compilation, so dump the program again into an empty folder"

void lowering_fail(const Lowering *lowering, const HloInstruction *instruction, const char *format, ...) {
    if (lowering->output->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    fail_at_va(&lowering->output->error, lowering->module->path, instruction->line, format, arguments);
    va_end(arguments);
}

static bool fits(const HloArray *array, const BufferSlice *slice) {
    return array->dynamic ? array->bytes <= (double)slice->bytes : array->bytes == (double)slice->bytes;
}

void lowering_find(const Lowering *lowering, const HloInstruction *instruction, const char *path, GArray *accesses) {
    for (guint i = 0; i < instruction->shape->arrays->len; i++) {
        const HloArray *array = hlo_shape_array(instruction->shape, i);
        if (array->bytes == 0 || !hlo_array_is_under(array, path))
            continue;
        const char *name = instruction->name, *place = array->path;
        SliceAccess access = {assignment_find_array(lowering->assignment, instruction, array), array};
        if (!access.slice || access.slice->allocation->thread_local)
            lowering_fail(lowering, instruction, "`%.80s{%s}` has no buffer in %s; " OTHER_COMPILATION, name, place,
                          lowering->assignment->path);
        else if (!fits(array, access.slice))
            lowering_fail(lowering, instruction,
                          "the shape of `%.80s{%s}` takes %.0f bytes, and %s gives it %" PRIu64 "; " OTHER_COMPILATION,
                          name, place, array->bytes, lowering->assignment->path, access.slice->bytes);
        else
            g_array_append_val(accesses, access);
    }
}

// A parameter or constant goes by its allocation's name.
static bool needs_view(const BufferSlice *slice) {
    return slice->allocation->shared || slice->bytes != slice->allocation->bytes;
}

static const char *buffer_name(const Lowering *lowering, const char *mark, const char *name) {
    g_autofree char *full = g_strconcat(lowering->prefix, mark, name, NULL);
    return g_string_chunk_insert_const(lowering->output->names, full);
}

void lowering_declare_buffers(const Lowering *lowering) {
    const Assignment *assignment = lowering->assignment;
    for (guint i = 0; i < assignment->allocations->len; i++) {
        const Allocation *allocation = assignment->allocations->pdata[i];
        if (!allocation->thread_local && allocation->bytes)
            lowering_put(lowering, (OpRecord){OP_ALLOC, .buf = buffer_name(lowering, "", allocation->name),
                                              .bytes = given((double)allocation->bytes),
                                              .space = allocation->on_host ? SPACE_PINNED : SPACE_DEVICE});
    }
    for (guint i = 0; i < assignment->slices->len; i++) {
        BufferSlice *slice = assignment->slices->pdata[i];
        if (slice->used && needs_view(slice))
            lowering_put(lowering, (OpRecord){OP_VIEW, .buf = lowering_region(lowering, slice).buf,
                                              .of = buffer_name(lowering, "", slice->allocation->name),
                                              .offset = (double)slice->offset, .bytes = given((double)slice->bytes)});
    }
}

// Views begin with HLO's %, so that a value called `temp` cannot hide the allocation of that name.
RegionRecord lowering_region(const Lowering *lowering, BufferSlice *slice) {
    slice->used = true;
    return (RegionRecord){.buf = needs_view(slice) ? buffer_name(lowering, "%", slice->name)
                                                   : buffer_name(lowering, "", slice->allocation->name)};
}

void lowering_put(const Lowering *lowering, OpRecord record) {
    launch_put(lowering, record, lowering->gpu_set);
}

// Most starts return (operands, results, context). NULL if the instruction writes nothing.
static const char *results_path(const HloInstruction *site) {
    if (hlo_is(site, "send"))
        return NULL;
    if (hlo_is(site, "recv") || !strcmp(site->opcode, "copy-start"))
        return "0";
    return g_str_has_suffix(site->opcode, "-start") && !hlo_is(site, "all-reduce") ? "1" : "";
}

void launch_init_bare(Launch *launch, const Lowering *lowering, const HloInstruction *op, const HloInstruction *site) {
    *launch = (Launch){op, site, g_array_new(false, false, sizeof(SliceAccess)),
                       g_array_new(false, false, sizeof(SliceAccess)), g_ptr_array_new_with_free_func(g_free)};
    if (lowering->output->emitter)
        hlo_locate(lowering->module, op, launch->locations);
    if (lowering->output->emitter && !launch->locations->len)
        hlo_locate(lowering->module, site, launch->locations);
}

void launch_init(Launch *launch, const Lowering *lowering, const HloInstruction *op, const HloInstruction *site) {
    launch_init_bare(launch, lowering, op, site);
    for (guint i = 0; i < site->operands->len; i++)
        lowering_find(lowering, hlo_operand(site, i), "", launch->inputs);
    if (results_path(site))
        lowering_find(lowering, site, results_path(site), launch->outputs);
}

void launch_clear(Launch *launch) {
    g_clear_pointer(&launch->inputs, g_array_unref);
    g_clear_pointer(&launch->outputs, g_array_unref);
    g_clear_pointer(&launch->locations, g_ptr_array_unref);
}

bool launch_check_paired(const Lowering *lowering, const Launch *launch) {
    if (launch->inputs->len != launch->outputs->len)
        lowering_fail(lowering, launch->site,
                      "skew cannot import a %s with %u operands and %u results, as `%.80s` has; pick another module "
                      "with --module",
                      launch->op->opcode, launch->inputs->len, launch->outputs->len, launch->site->name);
    return !lowering->output->error;
}

OpRecord launch_record(const Lowering *lowering, const Launch *launch, OpKind kind) {
    return (OpRecord){kind, launch->site->name, .stream = lowering->stream, .at = text_list(launch->locations)};
}

void launch_put(const Lowering *lowering, OpRecord record, GpuSet *gpu_set) {
    output_set_callers(lowering->output, &record, gpu_set);
    output_put(lowering->output, &record);
}

void launch_put_copies(const Lowering *lowering, const Launch *launch, GpuSet *gpu_set) {
    OpRecord record = launch_record(lowering, launch, OP_MEMCPY);
    for (guint i = 0; i < launch->inputs->len; i++) {
        record.src = lowering_region(lowering, launch_access(launch->inputs, i)->slice);
        record.dst = lowering_region(lowering, launch_access(launch->outputs, i)->slice);
        launch_put(lowering, record, gpu_set);
    }
}
