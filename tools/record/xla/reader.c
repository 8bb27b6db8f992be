#include "tools/record/xla/reader.h"

#include "sim/base/hash.h"
#include "sim/import/xla/collective.h"
#include "sim/import/xla/cost.h"
#include "sim/import/xla/dump.h"
#include "sim/import/xla/schedule.h"
#include "sim/trace/format.h"
#include "sim/trace/record_json.h"

struct XlaProgram {
    HloModule *module;
    Assignment *assignment;
    GHashTable *instructions; // a name as a kernel has it, to its HloInstruction
    GHashTable *described;    // HloInstruction to XlaInstruction
    GPtrArray *scheduled;     // HloInstruction
    GHashTable *alike;        // a signature to its XlaInstructions; NULL until it is needed
};

// A kernel has its instruction's name, with only the letters that PTX allows.
static char *kernel_name_of(const char *name) {
    return g_strdelimit(g_strdup(name), ".-", '_');
}

static void index_instructions(XlaProgram *program, const HloComputation *computation) {
    for (guint i = 0; i < computation->instructions->len; i++) {
        HloInstruction *instruction = computation->instructions->pdata[i];
        g_hash_table_insert(program->instructions, kernel_name_of(instruction->name), instruction);
        const HloComputation *fused = hlo_fused(instruction);
        if (fused && hlo_is(fused->root, "sort")) // its kernels are named after the sort
            g_hash_table_insert(program->instructions, kernel_name_of(fused->root->name), instruction);
        g_ptr_array_add(program->scheduled, instruction);
        for (guint k = 0; !fused && k < instruction->callees->len; k++)
            index_instructions(program, hlo_callee(instruction, k));
    }
}

static XlaProgram *open_program(const char *folder, uint64_t number, const char **message) {
    GError *error = NULL;
    g_autofree char *wanted = g_strdup_printf("%" G_GUINT64_FORMAT, number);
    g_autoptr(GPtrArray) modules = dump_list(folder, wanted, &error);
    HloModule *module = NULL;
    Assignment *assignment = NULL;
    if (!modules || !dump_read(modules->pdata[0], &module, &assignment, &error)) {
        *message = error->message;
        return NULL;
    }
    XlaProgram *program = g_new(XlaProgram, 1);
    *program = (XlaProgram){module,
                            assignment,
                            g_hash_table_new_full(name_hash, g_str_equal, g_free, NULL),
                            g_hash_table_new(NULL, NULL),
                            g_ptr_array_new(),
                            NULL};
    index_instructions(program, module->entry);
    return program;
}

// False if an array has no buffer.
static bool add_arguments(const XlaProgram *program, const HloInstruction *value, bool written, GArray *arguments) {
    for (guint i = 0; i < value->shape->arrays->len; i++) {
        const BufferSlice *slice = assignment_find_array(program->assignment, value, hlo_shape_array(value->shape, i));
        if (!slice)
            return false;
        const char *name = slice->allocation->shared ? slice->name : slice->allocation->name;
        XlaArgument argument = {name, slice->allocation, slice->offset, slice->bytes, written, false, false};
        for (guint k = 0; k < arguments->len; k++) {
            const XlaArgument *earlier = &g_array_index(arguments, XlaArgument, k);
            argument.repeats |= earlier->allocation == argument.allocation && earlier->offset == argument.offset &&
                                earlier->bytes == argument.bytes;
        }
        g_array_append_val(arguments, argument);
    }
    return true;
}

static char *work_of(const HloInstruction *instruction) {
    KernelCost cost = cost_of_kernel(instruction, instruction->shape->bytes);
    GString *text = g_string_new(NULL);
    g_string_printf(text, ",\"flops\":%.0f,\"mem_bytes\":%.0f,\"dtype\":\"%s\"", cost.flops,
                    cost.read_bytes + cost.written_bytes, DTYPE_NAMES[cost.dtype]);
    if (cost.shape.kind) {
        g_autoptr(cJSON) json = record_to_json(&SHAPE_FORMAT, &cost.shape);
        g_autofree char *shape = json_print(json, false);
        g_string_append_printf(text, ",\"shape\":%s", g_strchomp(shape));
    }
    return g_string_free(text, false);
}

static bool calls(const HloInstruction *instruction, const char *prefix) {
    const char *target = hlo_attribute(instruction, "custom_call_target");
    return target && g_str_has_prefix(target + 1, prefix);
}

// A kernel that XLA makes for a collective is given its peers' memory too, which the dump does not show.
static XlaKind kind_of(const HloInstruction *instruction) {
    const HloComputation *fused = hlo_fused(instruction);
    if (collective_within(instruction))
        return XLA_OTHER;
    if (hlo_is(fused ? fused->root : instruction, "sort"))
        return XLA_SORT;
    if (fused || hlo_is(instruction, "select-and-scatter") || calls(instruction, "__gpu$"))
        return XLA_KERNEL;
    if (calls(instruction, "__cudnn$"))
        return XLA_LIBRARY;
    return hlo_is(instruction, "while") ? XLA_LOOP : hlo_is(instruction, "conditional") ? XLA_BRANCH : XLA_OTHER;
}

static const char *letters_of(const HloInstruction *instruction) {
    return calls(instruction, "__cudnn$convBackwardInput")    ? "ywx"
           : calls(instruction, "__cudnn$convBackwardFilter") ? "xyw"
           : calls(instruction, "__cudnn$conv")               ? "xwbzy"
                                                              : "";
}

// Whether it does anything beside its main stream.
static bool overlaps(const HloComputation *computation) {
    for (guint i = 0; i < computation->instructions->len; i++) {
        const HloInstruction *instruction = computation->instructions->pdata[i];
        if (hlo_is_start(instruction) || collective_within(instruction) || hlo_is(instruction, "collective-permute"))
            return true;
        for (guint k = 0; !hlo_fused(instruction) && k < instruction->callees->len; k++)
            if (overlaps(hlo_callee(instruction, k)))
                return true;
    }
    return false;
}

static char *title_of(const XlaInstruction *described) {
    int length = (int)strcspn(described->at, "\n");
    return g_strdup_printf("`%s`%s%.*s", described->name, length ? " at " : "", length, described->at);
}

static void describe_loop(const HloInstruction *loop, XlaInstruction *described) {
    g_autofree char *title = title_of(described);
    described->paths = MIN(schedule_trips(loop), UINT64_MAX - 1) + 1;
    if (!hlo_backend(loop, "known_trip_count"))
        described->assumption = g_strdup_printf("XLA's loop %s depends on data, and is taken to run %d times.", title,
                                                (int)schedule_trips(loop));
}

// A branch may be reached only once, so the first to be taken is the one that could race. By a predicate, the first
// computation is that of `true`.
static void describe_branch(const HloInstruction *branch, XlaInstruction *described) {
    const HloArray *chooser = hlo_operand(branch, 0) ? hlo_shape_array(hlo_operand(branch, 0)->shape, 0) : NULL;
    bool by_predicate = chooser && strcmp(chooser->type, "pred") == 0;
    guint overlapping = 0;
    described->paths = MAX(branch->callees->len, 1);
    for (guint i = 0; i < branch->callees->len; i++) {
        if (overlaps(hlo_callee(branch, i))) {
            described->first_path = by_predicate ? !i : i;
            overlapping++;
        }
    }
    g_autofree char *title = title_of(described);
    described->assumption = g_strdup_printf("XLA's %s depends on data, and takes its branches in turn.", title);
    if (overlapping > 1)
        described->gap =
            g_strdup_printf("several branches of XLA's %s communicate, and it ran too seldom to take them all", title);
}

// Files under the working directory go by their path from there, as in a recording of PyTorch.
static char *source_lines(const XlaProgram *program, const HloInstruction *op) {
    g_autoptr(GPtrArray) locations = g_ptr_array_new_with_free_func(g_free);
    hlo_locate(program->module, op, locations);
    g_autofree char *folder = g_get_current_dir(), *here = g_strconcat(folder, "/", NULL);
    GString *lines = g_string_new(NULL);
    for (guint i = 0; i < locations->len; i++) {
        const char *location = locations->pdata[i];
        g_string_append_printf(lines, "%s%s", i ? "\n" : "",
                               location + (g_str_has_prefix(location, here) ? strlen(here) : 0));
    }
    return g_string_free(lines, false);
}

static XlaInstruction *describe(const XlaProgram *program, const HloInstruction *site) {
    const HloInstruction *op = hlo_is(site, "async") && hlo_callee(site, 0) ? hlo_callee(site, 0)->root : site;
    XlaInstruction *described = g_new(XlaInstruction, 1);
    *described = (XlaInstruction){site->name, source_lines(program, op), kind_of(op), .letters = letters_of(op)};
    if (described->kind == XLA_LOOP)
        describe_loop(op, described);
    if (described->kind == XLA_BRANCH)
        describe_branch(op, described);
    GArray *arguments = g_array_new(false, false, sizeof(XlaArgument));
    bool known = described->kind == XLA_KERNEL || described->kind == XLA_SORT || described->kind == XLA_LIBRARY;
    guint operands = op->operands->len - hlo_is(op, "select-and-scatter"); // its initial value goes to a memset
    for (guint i = 0; known && i < operands; i++)
        known = add_arguments(program, hlo_operand(op, i), false, arguments);
    if (known && add_arguments(program, op, true, arguments)) {
        described->count = arguments->len;
        described->work = work_of(op);
        if (cost_workspace_bytes(op) > 0)
            g_array_index(arguments, XlaArgument, arguments->len - 1).is_workspace = true;
    }
    described->arguments = (XlaArgument *)g_array_free(arguments, false);
    return described;
}

static XlaInstruction *description_of(XlaProgram *program, HloInstruction *instruction) {
    if (!g_hash_table_contains(program->described, instruction))
        g_hash_table_insert(program->described, instruction, describe(program, instruction));
    return g_hash_table_lookup(program->described, instruction);
}

// The kernels of one sort are told apart by endings, as in sort_3_0__12.
static const XlaInstruction *find(XlaProgram *program, const char *name) {
    g_autofree char *key = kernel_name_of(name);
    HloInstruction *instruction = g_hash_table_lookup(program->instructions, key);
    char *ending = instruction ? NULL : g_strrstr(key, "__");
    if (ending) {
        *ending = '\0';
        instruction = g_hash_table_lookup(program->instructions, key);
    }
    return instruction ? description_of(program, instruction) : NULL;
}

static char *signature_of(const XlaInstruction *kernel) {
    GString *text = g_string_new(kernel->work);
    for (const XlaArgument *argument = kernel->arguments; argument < kernel->arguments + kernel->count; argument++)
        g_string_append_printf(text, " %" G_GUINT64_FORMAT "/%d/%d", argument->bytes, argument->written,
                               argument->repeats);
    return g_string_free(text, false);
}

static void group_alike(XlaProgram *program) {
    program->alike = g_hash_table_new_full(name_hash, g_str_equal, g_free, NULL);
    for (guint i = 0; i < program->scheduled->len; i++) {
        XlaInstruction *kernel = description_of(program, program->scheduled->pdata[i]);
        if (!kernel->count)
            continue;
        kernel->position = i;
        char *signature = signature_of(kernel);
        GPtrArray *group = g_hash_table_lookup(program->alike, signature);
        group = group ? group : g_ptr_array_new();
        g_ptr_array_add(group, kernel);
        g_hash_table_insert(program->alike, signature, group);
    }
}

static const XlaInstruction *const *alike(XlaProgram *program, const XlaInstruction *kernel, size_t *count) {
    if (!program->alike)
        group_alike(program);
    g_autofree char *signature = signature_of(kernel);
    const GPtrArray *group = g_hash_table_lookup(program->alike, signature);
    *count = group->len;
    return (const XlaInstruction *const *)group->pdata;
}

__attribute__((visibility("default"))) const XlaReader skew_xla_reader = {open_program, find, alike};
