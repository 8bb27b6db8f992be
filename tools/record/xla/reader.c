#include "tools/record/xla/reader.h"

#include "sim/base/hash.h"
#include "sim/import/xla/collective.h"
#include "sim/import/xla/cost.h"
#include "sim/import/xla/dump.h"
#include "sim/trace/format.h"
#include "sim/trace/record_json.h"

struct XlaProgram {
    HloModule *module;
    Assignment *assignment;
    GHashTable *instructions; // a name as a kernel has it, to its HloInstruction
    GHashTable *described;    // HloInstruction to XlaInstruction
    const char *data_dependent;
};

// A kernel has its instruction's name, with only the letters that PTX allows.
static char *kernel_name_of(const char *name) {
    return g_strdelimit(g_strdup(name), ".-", '_');
}

static void index_instructions(XlaProgram *program, const HloComputation *computation) {
    for (guint i = 0; i < computation->instructions->len; i++) {
        HloInstruction *instruction = computation->instructions->pdata[i];
        g_hash_table_insert(program->instructions, kernel_name_of(instruction->name), instruction);
        if (hlo_is(instruction, "conditional") ||
            (hlo_is(instruction, "while") && !hlo_backend(instruction, "known_trip_count")))
            program->data_dependent = instruction->name;
        for (guint k = 0; !hlo_fused(instruction) && k < instruction->callees->len; k++)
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
    *program = (XlaProgram){module, assignment, g_hash_table_new_full(name_hash, g_str_equal, g_free, NULL),
                            g_hash_table_new(NULL, NULL), NULL};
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
        XlaArgument argument = {name, slice->allocation, slice->offset, slice->bytes, written, false};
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

// A kernel that XLA makes for a collective is given its peers' memory too, which the dump does not show.
static bool is_compiled(const HloInstruction *instruction) {
    const char *target = hlo_attribute(instruction, "custom_call_target");
    return !collective_within(instruction) &&
           (hlo_fused(instruction) || hlo_is(instruction, "sort") || (target && g_str_has_prefix(target, "\"__gpu$")));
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
    *described = (XlaInstruction){site->name, source_lines(program, op), NULL, 0, NULL};
    GArray *arguments = g_array_new(false, false, sizeof(XlaArgument));
    bool known = is_compiled(op);
    for (guint i = 0; known && i < op->operands->len; i++)
        known = add_arguments(program, hlo_operand(op, i), false, arguments);
    if (known && add_arguments(program, op, true, arguments)) {
        described->count = arguments->len;
        described->work = work_of(op);
    }
    described->arguments = (XlaArgument *)g_array_free(arguments, false);
    return described;
}

static const XlaInstruction *find(XlaProgram *program, const char *name) {
    g_autofree char *key = kernel_name_of(name);
    HloInstruction *instruction = g_hash_table_lookup(program->instructions, key);
    if (instruction && !g_hash_table_contains(program->described, instruction))
        g_hash_table_insert(program->described, instruction, describe(program, instruction));
    return g_hash_table_lookup(program->described, instruction);
}

static const char *data_dependent(const XlaProgram *program) {
    return program->data_dependent;
}

__attribute__((visibility("default"))) const XlaReader skew_xla_reader = {open_program, find, data_dependent};
