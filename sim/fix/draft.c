#include "sim/fix/draft.h"

#include "sim/base/json.h"

typedef struct {
    const Insert *insert;
    uint32_t patch;
} Placed;

Draft *draft_new(const Original *original) {
    Draft draft = {original, g_array_new(false, false, sizeof(Patch)), g_new0(bool, original->lines->len)};
    return g_memdup2(&draft, sizeof draft);
}

Draft *draft_copy(const Draft *draft) {
    Draft copy = {draft->original, g_array_copy(draft->patches),
                  g_memdup2(draft->removed, draft->original->lines->len * sizeof(bool))};
    return g_memdup2(&copy, sizeof copy);
}

void draft_free(Draft *draft) {
    if (!draft)
        return;
    g_array_unref(draft->patches);
    g_free(draft->removed);
    g_free(draft);
}

bool insert_has_stream(const Insert *insert) {
    return insert->kind != OP_EVENT_SYNC && insert->kind != OP_NOTIFY && insert->kind != OP_AWAIT &&
           insert->kind != OP_DEVICE_SYNC && insert->kind != OP_GROUP_START && insert->kind != OP_GROUP_END;
}

bool insert_blocks_host(const Insert *insert) {
    return insert->kind >= OP_EVENT_SYNC && insert->kind <= OP_AWAIT && insert->kind != OP_NOTIFY;
}

char *draft_name(const Draft *draft, uint32_t patch) {
    return g_strdup_printf("%s%u", draft->original->prefix, patch + 1);
}

static void add_peer(cJSON *json, const char *key, Peer peer) {
    char relative[16];
    g_snprintf(relative, sizeof relative, "%+d", (int)peer.number);
    if (peer.absolute)
        json_add_integer(json, key, peer.number);
    else
        cJSON_AddStringToObject(json, key, relative);
}

char *draft_line(const Draft *draft, uint32_t patch, const Insert *insert) {
    const Program *program = draft->original->program;
    g_autofree char *name = draft_name(draft, patch);
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "op", OP_NAMES[insert->kind]);
    if (insert->ranks)
        cJSON_AddRawToObject(json, "rank", insert->ranks);
    if (insert->thread != NAME_MAIN)
        cJSON_AddStringToObject(json, "thread", program_text(program, insert->thread));
    if (insert->gpu.absolute || insert->gpu.number)
        add_peer(json, "gpu", insert->gpu);
    if (insert_has_stream(insert))
        cJSON_AddStringToObject(json, "stream", insert->stream ? program_text(program, insert->stream) : name);
    if (insert->kind == OP_RECORD_STREAM)
        cJSON_AddStringToObject(json, "buf", program_text(program, insert->buffer));
    if (insert->kind >= OP_RECORD && insert->kind <= OP_EVENT_SYNC)
        cJSON_AddStringToObject(json, "event", name);
    if (insert->kind >= OP_NOTIFY && insert->kind <= OP_WAIT_SIGNAL) {
        cJSON_AddStringToObject(json, "flag", name);
        add_peer(json, "peer", insert->peer);
    }
    return json_print(json, false);
}

static int compare_placed(const void *a, const void *b) {
    const Insert *left = ((const Placed *)a)->insert, *right = ((const Placed *)b)->insert;
    return left->gap != right->gap ? compare_numbers(&left->gap, &right->gap) : left->waits - right->waits;
}

static void append_line(GString *text, GArray *origins, const char *line, uint32_t origin) {
    g_string_append(text, line);
    g_string_append_c(text, '\n');
    if (origins)
        g_array_append_val(origins, origin);
}

GString *draft_render(const Draft *draft, GArray *origins) {
    g_autoptr(GArray) placed = g_array_new(false, false, sizeof(Placed));
    for (uint32_t i = 0; i < draft->patches->len; i++)
        for (uint32_t k = 0; !draft_patch(draft, i)->off && k < draft_patch(draft, i)->count; k++)
            g_array_append_vals(placed, &(Placed){&draft_patch(draft, i)->inserts[k], i}, 1);
    g_array_sort(placed, compare_placed); // a stable sort
    if (origins)
        g_array_append_vals(origins, &(uint32_t){0}, 1);
    const GPtrArray *lines = draft->original->lines;
    GString *text = g_string_new(NULL);
    for (uint32_t line = 1, next = 0; line <= lines->len; line++) {
        for (; next < placed->len && g_array_index(placed, Placed, next).insert->gap == line; next++) {
            Placed added = g_array_index(placed, Placed, next);
            g_autofree char *json = draft_line(draft, added.patch, added.insert);
            append_line(text, origins, json, 0);
        }
        if (line < lines->len && !draft->removed[line])
            append_line(text, origins, lines->pdata[line], line);
    }
    return text;
}
