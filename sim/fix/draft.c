#include "sim/fix/draft.h"

#include "sim/trace/record_json.h"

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

// `name` is that of the insert's patch.
static OpRecord record_of(const Program *program, const Insert *insert, const char *name) {
    OpRecord record = {insert->kind, .gpu = {insert->gpu.absolute || insert->gpu.number, insert->gpu}};
    if (insert->ranks)
        record.rank = (RankList){insert->ranks->ranks, insert->ranks->count, false};
    if (insert->thread != NAME_MAIN)
        record.thread = program_text(program, insert->thread);
    if (insert_has_stream(insert))
        record.stream = insert->stream ? program_text(program, insert->stream) : name;
    if (insert->kind == OP_RECORD_STREAM)
        record.buf = program_text(program, insert->buffer);
    if (insert->kind >= OP_RECORD && insert->kind <= OP_EVENT_SYNC)
        record.event = name;
    if (insert->kind >= OP_NOTIFY && insert->kind <= OP_WAIT_SIGNAL) {
        record.flag = name;
        record.peer = (OptionalPeer){true, insert->peer};
    }
    return record;
}

char *draft_line(const Draft *draft, uint32_t patch, const Insert *insert) {
    g_autofree char *name = draft_name(draft, patch);
    OpRecord record = record_of(draft->original->program, insert, name);
    g_autoptr(cJSON) json = record_to_json(&OP_FORMAT, &record);
    return json_print(json, false);
}

static int compare_placed(const void *a, const void *b) {
    const Insert *left = ((const Placed *)a)->insert, *right = ((const Placed *)b)->insert;
    return left->gap != right->gap ? compare_numbers(&left->gap, &right->gap) : left->waits - right->waits;
}

// The inserts of the patches that are on, in the order of their lines, and then one that is never reached.
static GArray *place_inserts(const Draft *draft) {
    static const Insert last = {.gap = UINT32_MAX};
    GArray *placed = g_array_new(false, false, sizeof(Placed));
    for (uint32_t i = 0; i < draft->patches->len; i++)
        for (uint32_t k = 0; !draft_patch(draft, i)->off && k < draft_patch(draft, i)->count; k++)
            g_array_append_vals(placed, &(Placed){&draft_patch(draft, i)->inserts[k], i}, 1);
    g_array_sort(placed, compare_placed); // a stable sort
    return g_array_append_vals(placed, &(Placed){&last, 0}, 1);
}

GString *draft_render(const Draft *draft) {
    g_autoptr(GArray) placed = place_inserts(draft);
    const Placed *next = (const Placed *)placed->data;
    const GPtrArray *lines = draft->original->lines;
    GString *text = g_string_new(NULL);
    for (uint32_t line = 1; line <= lines->len; line++) {
        for (; next->insert->gap == line; next++) {
            g_autofree char *json = draft_line(draft, next->patch, next->insert);
            g_string_append_c(g_string_append(text, json), '\n');
        }
        if (line < lines->len && !draft->removed[line])
            g_string_append_c(g_string_append(text, lines->pdata[line]), '\n');
    }
    return text;
}

static void note_origin(GArray *origins, uint32_t line) {
    if (origins)
        g_array_append_val(origins, line);
}

Emitter *draft_emit(const Draft *draft, GArray *origins) {
    const Original *original = draft->original;
    g_autoptr(GArray) placed = place_inserts(draft);
    const Placed *next = (const Placed *)placed->data;
    Emitter *emitter = emitter_new_variant(original->program);
    note_origin(origins, 0);
    for (uint32_t line = 1; line <= original->lines->len; line++) {
        for (; next->insert->gap == line; next++) {
            g_autofree char *name = draft_name(draft, next->patch);
            OpRecord record = record_of(original->program, next->insert, name);
            emit_op(emitter, &record);
            note_origin(origins, 0);
        }
        if (line == original->lines->len || draft->removed[line] || !(original->ops[line] || original->loops[line]))
            continue;
        const Loop *loop = original->loops[line];
        if (loop)
            emit_op(emitter, &(OpRecord){loop->line == line ? OP_REPEAT : OP_END, .count = (double)loop->count});
        else
            emit_again(emitter, original->ops[line]);
        note_origin(origins, line);
    }
    return emitter;
}
