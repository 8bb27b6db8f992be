#include "sim/import/xla/output.h"

#include "sim/trace/program.h"

#include <string.h>

enum { MAX_EXAMPLES = 3, MAX_LISTED_RANKS = 4 };

typedef struct {
    char *text;
    GPtrArray *examples; // one more than is shown, to tell that there are more
} Assumption;

static void free_gpu_set(void *data) {
    GpuSet *gpu_set = data;
    g_array_unref(gpu_set->gpus);
    g_free(gpu_set->name);
    g_free(gpu_set);
}

static void free_assumption(void *data) {
    Assumption *assumption = data;
    g_ptr_array_unref(assumption->examples);
    g_free(assumption->text);
    g_free(assumption);
}

void output_init(Output *output, uint32_t ranks) {
    *output = (Output){.ranks = ranks,
                       .names = g_string_chunk_new(4096),
                       .gpu_sets = g_ptr_array_new_with_free_func(free_gpu_set),
                       .assumptions = g_ptr_array_new_with_free_func(free_assumption),
                       .gpu_set_index =
                           g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL)};
}

void output_clear(Output *output) {
    g_clear_pointer(&output->gpu_set_index, g_hash_table_unref);
    g_clear_pointer(&output->gpu_sets, g_ptr_array_unref);
    g_clear_pointer(&output->assumptions, g_ptr_array_unref);
    g_clear_pointer(&output->names, g_string_chunk_free);
    g_clear_error(&output->error);
}

void output_put(Output *output, const OpRecord *record) {
    output->records++;
    if (output->emitter && !output->error)
        emit_op(output->emitter, record);
}

void output_assume(Output *output, const char *text, const char *example) {
    Assumption *assumption = NULL;
    for (guint i = 0; i < output->assumptions->len; i++)
        if (!strcmp(((Assumption *)output->assumptions->pdata[i])->text, text))
            assumption = output->assumptions->pdata[i];
    if (!assumption) {
        assumption = g_new(Assumption, 1);
        *assumption = (Assumption){g_strdup(text), g_ptr_array_new_with_free_func(g_free)};
        g_ptr_array_add(output->assumptions, assumption);
    }
    if (example && assumption->examples->len <= MAX_EXAMPLES &&
        !g_ptr_array_find_with_equal_func(assumption->examples, example, g_str_equal, NULL))
        g_ptr_array_add(assumption->examples, g_strdup(example));
}

static char *assumption_text(const Assumption *assumption) {
    GString *text = g_string_new(assumption->text);
    for (guint i = 0; i < assumption->examples->len; i++)
        g_string_append_printf(text, "%s%s", i ? ", " : " (",
                               i < MAX_EXAMPLES ? (const char *)assumption->examples->pdata[i] : "...");
    if (assumption->examples->len)
        g_string_append_c(text, ')');
    return g_string_free(text, false);
}

void output_begin(Output *output, Emitter *emitter, const char *title) {
    output->emitter = emitter;
    output->records = 1;
    if (output->error)
        return;
    g_autoptr(GPtrArray) assumes = g_ptr_array_new_with_free_func(g_free);
    for (guint i = 0; i < output->assumptions->len; i++)
        g_ptr_array_add(assumes, assumption_text(output->assumptions->pdata[i]));
    emit_header(emitter, &(HeaderRecord){.ranks = output->ranks,
                                         .name = title,
                                         .fixed_ranks = {.set = output->numbered},
                                         .assumes = text_list(assumes)});
    for (guint i = 0; i < output->gpu_sets->len; i++) {
        const GpuSet *gpu_set = output->gpu_sets->pdata[i];
        if (gpu_set->declared)
            output_put(output, &(OpRecord){OP_COMM, .comm = gpu_set->name, .ranks = rank_list(gpu_set->gpus)});
    }
    if (output->staging_bytes)
        output_put(output, &(OpRecord){OP_ALLOC, .buf = STAGING, .bytes = given((double)output->staging_bytes),
                                       .space = SPACE_PINNED});
}

// "gpus 0,4" names its GPU set in full. "gpus 0,1..7 #3" does not, so it carries a serial number.
static char *gpu_set_name(const GArray *gpus, const char *purpose, guint serial) {
    GString *name = g_string_new(purpose ? purpose : "gpus");
    bool brief = gpus->len <= MAX_LISTED_RANKS;
    for (guint i = 0; i < (brief ? gpus->len : 2); i++)
        g_string_append_printf(name, "%c%u", i ? ',' : ' ', g_array_index(gpus, uint32_t, i));
    if (!brief)
        g_string_append_printf(name, "..%u #%u", g_array_index(gpus, uint32_t, gpus->len - 1), serial);
    return g_string_free(name, false);
}

GpuSet *output_gpu_set(Output *output, const GArray *gpus, const char *purpose) {
    GString *text = g_string_new(purpose);
    g_string_append_len(g_string_append_c(text, '\0'), gpus->data, (gssize)(gpus->len * sizeof(uint32_t)));
    g_autoptr(GBytes) key = g_string_free_to_bytes(text);
    GpuSet *gpu_set = g_hash_table_lookup(output->gpu_set_index, key);
    if (gpu_set)
        return gpu_set;
    gpu_set = g_new0(GpuSet, 1);
    gpu_set->name = gpu_set_name(gpus, purpose, output->gpu_sets->len);
    gpu_set->gpus = g_array_append_vals(g_array_new(false, false, sizeof(uint32_t)), gpus->data, gpus->len);
    gpu_set->world = !purpose && gpus->len == output->ranks;
    for (guint i = 0; i < gpus->len; i++)
        gpu_set->world = gpu_set->world && g_array_index(gpus, uint32_t, i) == i;
    g_ptr_array_add(output->gpu_sets, gpu_set);
    g_hash_table_insert(output->gpu_set_index, g_steal_pointer(&key), gpu_set);
    return gpu_set;
}

void output_set_comm(Output *output, OpRecord *record, GpuSet *gpu_set) {
    if (gpu_set->world)
        return;
    gpu_set->declared = output->numbered = true;
    record->comm = gpu_set->name;
}

void output_set_ranks(Output *output, OpRecord *record, const GpuSet *gpu_set) {
    if (gpu_set->gpus->len == output->ranks)
        return;
    output->numbered = true;
    record->rank = rank_list(gpu_set->gpus);
}

void output_set_callers(Output *output, OpRecord *record, GpuSet *gpu_set) {
    if (gpu_set->gpus->len <= MAX_LISTED_RANKS)
        output_set_ranks(output, record, gpu_set);
    else
        output_set_comm(output, record, gpu_set);
}
