// The small tools of the twin's model.
#include "tests/twin/model.h"

void *model_alloc(TwinModel *m, size_t size) {
    void *block = g_malloc0(size);
    g_ptr_array_add(m->blocks, block);
    return block;
}

GPtrArray *model_list(TwinModel *m) {
    GPtrArray *list = g_ptr_array_new();
    g_ptr_array_add(m->lists, list);
    return list;
}

void **model_slot(TwinModel *m, const char *key, ...) {
    char text[128];
    va_list args;
    va_start(args, key);
    int length = g_vsnprintf(text, sizeof text, key, args);
    va_end(args);
    g_assert_cmpint(length, <, sizeof text);
    void **slot = g_hash_table_lookup(m->slots, text);
    if (!slot) {
        slot = model_alloc(m, sizeof *slot);
        g_hash_table_insert(m->slots, g_strdup(text), slot);
    }
    return slot;
}

GPtrArray *model_list_at(TwinModel *m, void **slot) {
    if (!*slot)
        *slot = model_list(m);
    return *slot;
}

const char *model_text(const cJSON *json, const char *field, const char *fallback) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(json, field);
    return value ? value->valuestring : fallback;
}

int model_number(const cJSON *json, const char *field, int fallback) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(json, field);
    return value ? value->valueint : fallback;
}

bool model_flag(const cJSON *json, const char *field) {
    return cJSON_IsTrue(cJSON_GetObjectItemCaseSensitive(json, field));
}

int model_target(const TwinModel *m, const cJSON *json, const char *field, int own) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(json, field);
    if (!cJSON_IsString(value))
        return model_number(json, field, own);
    int target = own + (int)g_ascii_strtoll(value->valuestring, NULL, 10);
    return (target % m->ranks + m->ranks) % m->ranks;
}

bool model_is(const TwinCall *call, const char *ops) {
    size_t length = strlen(call->op);
    for (const char *at = strstr(ops, call->op); at; at = strstr(at + 1, call->op))
        if ((at == ops || at[-1] == ' ') && (at[length] == ' ' || !at[length]))
            return true;
    return false;
}

bool model_is_nccl(const TwinCall *call) {
    return model_is(call, "all_reduce all_gather reduce_scatter all_to_all broadcast reduce send recv");
}

// 0 outside graphs, so that a launch comes before what it runs.
static int position_in_graph(const TwinOp *op) {
    return op->position == op->call->position ? 0 : op->call->position;
}

// By line with repeats unrolled, a graph's ops at their launch and in capture order, and then by rank.
int model_compare_ops(const TwinOp *a, const TwinOp *b) {
    if (a->position != b->position)
        return a->position - b->position;
    if (position_in_graph(a) != position_in_graph(b))
        return position_in_graph(a) - position_in_graph(b);
    return a->call->rank - b->call->rank;
}

TwinEvent *model_event(TwinModel *m, TwinOp *op) {
    TwinEvent *event = model_alloc(m, sizeof *event);
    *event = (TwinEvent){.id = (int)m->events->len, .op = op, .after = model_list(m)};
    g_ptr_array_add(m->events, event);
    return event;
}

void model_edge(TwinModel *m, TwinRule rule, TwinEvent *before, TwinEvent *after) {
    if (before && after && (rule == RULE_NONE || rule != m->forgotten))
        g_ptr_array_add(after->after, before);
}
