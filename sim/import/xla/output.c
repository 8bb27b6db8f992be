#include "sim/import/xla/output.h"

#include "sim/trace/program.h"

#include <string.h>

enum { MAX_EXAMPLES = 3, MAX_LISTED_RANKS = 4 };

typedef struct {
    char *text;
    GPtrArray *examples; // one more than is shown, to tell that there are more
} Assumption;

static void free_team(void *data) {
    Team *team = data;
    g_array_unref(team->gpus);
    g_free(team->name);
    g_free(team);
}

static void free_assumption(void *data) {
    Assumption *assumption = data;
    g_ptr_array_unref(assumption->examples);
    g_free(assumption->text);
    g_free(assumption);
}

void output_init(Output *output, uint32_t ranks) {
    *output =
        (Output){.ranks = ranks,
                 .names = g_string_chunk_new(4096),
                 .teams = g_ptr_array_new_with_free_func(free_team),
                 .assumptions = g_ptr_array_new_with_free_func(free_assumption),
                 .team_index = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL)};
}

void output_clear(Output *output) {
    g_clear_pointer(&output->team_index, g_hash_table_unref);
    g_clear_pointer(&output->teams, g_ptr_array_unref);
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
    for (guint i = 0; i < output->teams->len; i++) {
        const Team *team = output->teams->pdata[i];
        if (team->declared)
            output_put(output, &(OpRecord){OP_COMM, .comm = team->name, .ranks = rank_list(team->gpus)});
    }
    if (output->staging_bytes)
        output_put(output, &(OpRecord){OP_ALLOC, .buf = STAGING, .bytes = given((double)output->staging_bytes),
                                       .space = SPACE_PINNED});
}

// "gpus 0,4" names its team in full. "gpus 0,1..7 #3" does not, so it carries a serial number.
static char *team_name(const GArray *gpus, const char *purpose, guint serial) {
    GString *name = g_string_new(purpose ? purpose : "gpus");
    bool brief = gpus->len <= MAX_LISTED_RANKS;
    for (guint i = 0; i < (brief ? gpus->len : 2); i++)
        g_string_append_printf(name, "%c%u", i ? ',' : ' ', g_array_index(gpus, uint32_t, i));
    if (!brief)
        g_string_append_printf(name, "..%u #%u", g_array_index(gpus, uint32_t, gpus->len - 1), serial);
    return g_string_free(name, false);
}

Team *output_team(Output *output, const GArray *gpus, const char *purpose) {
    GString *text = g_string_new(purpose);
    g_string_append_len(g_string_append_c(text, '\0'), gpus->data, (gssize)(gpus->len * sizeof(uint32_t)));
    g_autoptr(GBytes) key = g_string_free_to_bytes(text);
    Team *team = g_hash_table_lookup(output->team_index, key);
    if (team)
        return team;
    team = g_new0(Team, 1);
    team->name = team_name(gpus, purpose, output->teams->len);
    team->gpus = g_array_append_vals(g_array_new(false, false, sizeof(uint32_t)), gpus->data, gpus->len);
    team->world = !purpose && gpus->len == output->ranks;
    for (guint i = 0; i < gpus->len; i++)
        team->world = team->world && g_array_index(gpus, uint32_t, i) == i;
    g_ptr_array_add(output->teams, team);
    g_hash_table_insert(output->team_index, g_steal_pointer(&key), team);
    return team;
}

void output_set_comm(Output *output, OpRecord *record, Team *team) {
    if (team->world)
        return;
    team->declared = output->numbered = true;
    record->comm = team->name;
}

void output_set_ranks(Output *output, OpRecord *record, const Team *team) {
    if (team->gpus->len == output->ranks)
        return;
    output->numbered = true;
    record->rank = rank_list(team->gpus);
}

void output_set_callers(Output *output, OpRecord *record, Team *team) {
    if (team->gpus->len <= MAX_LISTED_RANKS)
        output_set_ranks(output, record, team);
    else
        output_set_comm(output, record, team);
}
