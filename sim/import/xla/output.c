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
                 .teams = g_ptr_array_new_with_free_func(free_team),
                 .assumptions = g_ptr_array_new_with_free_func(free_assumption),
                 .team_index = g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL)};
}

void output_clear(Output *output) {
    g_clear_pointer(&output->team_index, g_hash_table_unref);
    g_clear_pointer(&output->teams, g_ptr_array_unref);
    g_clear_pointer(&output->assumptions, g_ptr_array_unref);
    g_clear_error(&output->error);
}

cJSON *output_record(const char *op) {
    cJSON *record = cJSON_CreateObject();
    cJSON_AddStringToObject(record, "op", op);
    return record;
}

void output_put(Output *output, cJSON *record) {
    output->records++;
    sink_put(output->sink, record, &output->error);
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

static cJSON *assumption_json(const Assumption *assumption) {
    g_autoptr(GString) text = g_string_new(assumption->text);
    for (guint i = 0; i < assumption->examples->len; i++)
        g_string_append_printf(text, "%s%s", i ? ", " : " (",
                               i < MAX_EXAMPLES ? (const char *)assumption->examples->pdata[i] : "...");
    if (assumption->examples->len)
        g_string_append_c(text, ')');
    return cJSON_CreateString(text->str);
}

static cJSON *gpus_json(const Team *team) {
    cJSON *list = cJSON_CreateArray();
    for (guint i = 0; i < team->gpus->len; i++)
        cJSON_AddItemToArray(list, cJSON_CreateNumber(g_array_index(team->gpus, uint32_t, i)));
    return list;
}

void output_begin(Output *output, const Sink *sink, const char *title) {
    output->sink = sink;
    output->records = 0;
    cJSON *header = cJSON_CreateObject();
    json_add_integer(header, "skew", TRACE_VERSION);
    json_add_integer(header, "ranks", output->ranks);
    cJSON_AddStringToObject(header, "name", title);
    if (output->numbered)
        cJSON_AddTrueToObject(header, "fixed_ranks");
    cJSON *assumes = cJSON_AddArrayToObject(header, "assumes");
    for (guint i = 0; i < output->assumptions->len; i++)
        cJSON_AddItemToArray(assumes, assumption_json(output->assumptions->pdata[i]));
    output_put(output, header);
    for (guint i = 0; i < output->teams->len; i++) {
        const Team *team = output->teams->pdata[i];
        if (!team->declared)
            continue;
        cJSON *record = output_record("comm");
        cJSON_AddStringToObject(record, "comm", team->name);
        cJSON_AddItemToObject(record, "ranks", gpus_json(team));
        output_put(output, record);
    }
    if (output->staging_bytes) {
        cJSON *record = output_record("alloc");
        cJSON_AddStringToObject(record, "buf", STAGING);
        json_add_integer(record, "bytes", output->staging_bytes);
        cJSON_AddStringToObject(record, "space", "pinned");
        output_put(output, record);
    }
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

void output_set_comm(Output *output, cJSON *record, Team *team) {
    if (team->world)
        return;
    team->declared = output->numbered = true;
    cJSON_AddStringToObject(record, "comm", team->name);
}

void output_set_ranks(Output *output, cJSON *record, const Team *team) {
    if (team->gpus->len == output->ranks)
        return;
    output->numbered = true;
    if (output->sink)
        cJSON_AddItemToObject(record, "rank", gpus_json(team));
}

void output_set_callers(Output *output, cJSON *record, Team *team) {
    if (team->gpus->len <= MAX_LISTED_RANKS)
        output_set_ranks(output, record, team);
    else
        output_set_comm(output, record, team);
}
