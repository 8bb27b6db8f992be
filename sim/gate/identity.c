#include "sim/gate/identity.h"

#include "sim/base/json.h"

#include <string.h>

static void add_if_any(cJSON *object, const char *key, const char *text) {
    if (text)
        cJSON_AddStringToObject(object, key, text);
}

// A file goes by its last part, which is the same in every checkout. The top level of a Python file is no function.
static void add_op(cJSON *object, const char *key, const KeyedOp *op) {
    cJSON *json = cJSON_AddObjectToObject(object, key);
    const char *slash = op->file ? strrchr(op->file, '/') : NULL;
    add_if_any(json, "name", op->name);
    add_if_any(json, "file", slash ? slash + 1 : op->file);
    add_if_any(json, "function", g_strcmp0(op->function, "<module>") == 0 ? NULL : op->function);
}

char *identity_key(const char *kind, const char *hazard, const char *buffer, const KeyedOp *first,
                   const KeyedOp *second) {
    g_autoptr(cJSON) json = cJSON_CreateObject();
    add_if_any(json, "kind", kind);
    add_if_any(json, "hazard", hazard);
    add_if_any(json, "buffer", buffer);
    add_op(json, "first", first);
    add_op(json, "second", second);
    return json_print(json, false);
}

const Frame *identity_frame(const Checked *checked, const Op *op) {
    const Program *program = checked->check->plan->program;
    g_autofree char *folder = g_path_get_dirname(checked->path);
    return op ? repository_locate(checked->repository, program_text(program, program_stack(program, op)), folder)
              : NULL;
}

static KeyedOp keyed(const Checked *checked, const Op *op, const char *name) {
    const Frame *frame = identity_frame(checked, op);
    return (KeyedOp){name, frame ? frame->file : NULL, frame ? frame->function : NULL};
}

char *identity_key_of(const Checked *checked, const Reported *reported) {
    KeyedOp first = keyed(checked, reported->finding->first.op, reported->shown.first.name),
            second = keyed(checked, reported->finding->second.op, reported->shown.second.name);
    return identity_key(reported->shown.kind, reported->shown.hazard,
                        first.file && second.file ? NULL : reported->shown.buffer, &first, &second);
}

char *identity_loosen(const char *key) {
    g_autoptr(cJSON) json = cJSON_Parse(key);
    for (cJSON *member = json->child; member; member = member->next)
        cJSON_DeleteItemFromObjectCaseSensitive(member, "function");
    return json_print(json, false);
}

char *identity_loose_key_of(const Checked *checked, const Reported *reported) {
    const Frame *first = identity_frame(checked, reported->finding->first.op),
                *second = identity_frame(checked, reported->finding->second.op);
    bool unnamed = (first && !first->function) || (second && !second->function);
    g_autofree char *key = unnamed ? identity_key_of(checked, reported) : NULL;
    return key ? identity_loosen(key) : NULL;
}

char *identity_place(const Checked *checked, const Reported *reported) {
    const Program *program = checked->check->plan->program;
    const Op *const ops[] = {reported->finding->first.op, reported->finding->second.op};
    GString *place = g_string_new(reported->shown.buffer);
    for (size_t i = 0; i < G_N_ELEMENTS(ops); i++) {
        Name stack = ops[i] ? program_stack(program, ops[i]) : NAME_NONE;
        if (stack)
            g_string_append_printf(place, "\n\n%s", program_text(program, stack));
        else
            g_string_append_printf(place, "\n\n%s:%u", checked->path, ops[i] ? ops[i]->line : 0);
    }
    return g_string_free(place, false);
}
