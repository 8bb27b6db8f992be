#include "sim/import/xla/launch.h"

void lowering_fail(const Lowering *lowering, const HloInstruction *instruction, const char *format, ...) {
    if (lowering->output->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    fail_at_va(&lowering->output->error, lowering->module->path, instruction->line, format, arguments);
    va_end(arguments);
}

void lowering_find(const Lowering *lowering, const HloInstruction *instruction, const char *path, GArray *accesses) {
    for (guint i = 0; i < instruction->shape->arrays->len; i++) {
        const HloArray *array = hlo_shape_array(instruction->shape, i);
        if (array->bytes == 0 || !hlo_array_is_under(array, path))
            continue;
        SliceAccess access = {assignment_find(lowering->assignment, instruction->name, array->path), array};
        if (access.slice && !access.slice->allocation->thread_local)
            g_array_append_val(accesses, access);
        else
            lowering_fail(lowering, instruction,
                          "`%.80s{%s}` has no buffer in %s; that file is cut short or from another compilation, so "
                          "dump the program again into an empty folder",
                          instruction->name, array->path, lowering->assignment->path);
    }
}

// A parameter or constant goes by its allocation's name.
static bool needs_view(const BufferSlice *slice) {
    return slice->allocation->shared || slice->bytes != slice->allocation->bytes;
}

static void add_buffer_name(const Lowering *lowering, cJSON *record, const char *key, const char *name) {
    g_autofree char *full = g_strconcat(lowering->prefix, name, NULL);
    cJSON_AddStringToObject(record, key, full);
}

void lowering_declare_buffers(const Lowering *lowering) {
    const Assignment *assignment = lowering->assignment;
    for (guint i = 0; i < assignment->allocations->len; i++) {
        const Allocation *allocation = assignment->allocations->pdata[i];
        if (allocation->thread_local || !allocation->bytes)
            continue;
        cJSON *record = output_record("alloc");
        add_buffer_name(lowering, record, "buf", allocation->name);
        json_add_integer(record, "bytes", allocation->bytes);
        if (allocation->on_host)
            cJSON_AddStringToObject(record, "space", "pinned");
        launch_put(lowering, record, lowering->team);
    }
    for (guint i = 0; i < assignment->slices->len; i++) {
        const BufferSlice *slice = assignment->slices->pdata[i];
        if (!slice->used || !needs_view(slice))
            continue;
        cJSON *record = output_record("view");
        g_autofree char *name = g_strconcat("%", slice->name, NULL);
        add_buffer_name(lowering, record, "buf", name);
        add_buffer_name(lowering, record, "of", slice->allocation->name);
        json_add_integer(record, "offset", slice->offset);
        json_add_integer(record, "bytes", slice->bytes);
        launch_put(lowering, record, lowering->team);
    }
}

// Views begin with HLO's %, so that a value called `temp` cannot hide the allocation of that name.
cJSON *lowering_region(const Lowering *lowering, BufferSlice *slice) {
    slice->used = true;
    g_autofree char *name = needs_view(slice) ? g_strconcat(lowering->prefix, "%", slice->name, NULL)
                                              : g_strconcat(lowering->prefix, slice->allocation->name, NULL);
    return cJSON_CreateString(name);
}

cJSON *lowering_region_object(const Lowering *lowering, BufferSlice *slice) {
    cJSON *region = cJSON_CreateObject();
    cJSON_AddItemToObject(region, "buf", lowering_region(lowering, slice));
    return region;
}

void lowering_put_plain(const Lowering *lowering, const char *op, const char *stream, const char *key,
                        const char *value) {
    cJSON *record = output_record(op);
    if (stream)
        cJSON_AddStringToObject(record, "stream", stream);
    if (key)
        cJSON_AddStringToObject(record, key, value);
    launch_put(lowering, record, lowering->team);
}

// Most starts return (operands, results, context). NULL if the instruction writes nothing.
static const char *results_path(const HloInstruction *site) {
    if (hlo_is(site, "send"))
        return NULL;
    if (hlo_is(site, "recv") || !strcmp(site->opcode, "copy-start"))
        return "0";
    return g_str_has_suffix(site->opcode, "-start") && !hlo_is(site, "all-reduce") ? "1" : "";
}

void launch_init(Launch *launch, const Lowering *lowering, const HloInstruction *op, const HloInstruction *site) {
    *launch = (Launch){op, site, g_array_new(false, false, sizeof(SliceAccess)),
                       g_array_new(false, false, sizeof(SliceAccess))};
    for (guint i = 0; i < site->operands->len; i++)
        lowering_find(lowering, hlo_operand(site, i), "", launch->inputs);
    if (results_path(site))
        lowering_find(lowering, site, results_path(site), launch->outputs);
}

void launch_clear(Launch *launch) {
    g_clear_pointer(&launch->inputs, g_array_unref);
    g_clear_pointer(&launch->outputs, g_array_unref);
}

bool launch_check_paired(const Lowering *lowering, const Launch *launch) {
    if (launch->inputs->len != launch->outputs->len)
        lowering_fail(lowering, launch->site,
                      "skew cannot import a %s with %u operands and %u results, as `%.80s` has; pick another module "
                      "with --module",
                      launch->op->opcode, launch->inputs->len, launch->outputs->len, launch->site->name);
    return !lowering->output->error;
}

// A fusion that the compiler made may have source lines only inside.
static void locate(const Frames *frames, const HloInstruction *instruction, GPtrArray *locations) {
    frames_locate(frames, instruction->metadata, locations);
    const HloComputation *inner = hlo_fused(instruction);
    for (guint i = inner ? inner->instructions->len : 0; i > 0 && !locations->len; i--)
        locate(frames, inner->instructions->pdata[i - 1], locations);
}

cJSON *launch_record(const Lowering *lowering, const Launch *launch, const char *op) {
    cJSON *record = output_record(op);
    if (!lowering->output->sink)
        return record;
    cJSON_AddStringToObject(record, "name", launch->site->name);
    if (lowering->stream)
        cJSON_AddStringToObject(record, "stream", lowering->stream);
    g_autoptr(GPtrArray) locations = g_ptr_array_new_with_free_func(g_free);
    locate(lowering->module->frames, launch->op, locations);
    if (!locations->len)
        locate(lowering->module->frames, launch->site, locations);
    if (locations->len)
        cJSON_AddItemToObject(record, "at",
                              cJSON_CreateStringArray((const char *const *)locations->pdata, (int)locations->len));
    return record;
}

void launch_put(const Lowering *lowering, cJSON *record, Team *team) {
    output_set_callers(lowering->output, record, team);
    output_put(lowering->output, record);
}

void launch_put_copies(const Lowering *lowering, const Launch *launch, Team *team) {
    for (guint i = 0; i < launch->inputs->len; i++) {
        cJSON *record = launch_record(lowering, launch, "memcpy");
        cJSON_AddItemToObject(record, "src", lowering_region(lowering, launch_access(launch->inputs, i)->slice));
        cJSON_AddItemToObject(record, "dst", lowering_region(lowering, launch_access(launch->outputs, i)->slice));
        launch_put(lowering, record, team);
    }
}
