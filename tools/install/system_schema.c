// A file may nest a key's parts or join them with dots, in any mix. So each key and group is defined once, and every
// group above it refers to it.
#include "tools/install/system_schema.h"

#include "models/system/keys.h"
#include "sim/base/json.h"

#include <string.h>

// With ' for ".
static const char FRAME[] =
    "{'$schema':'http://json-schema.org/draft-07/schema#','title':'A skew system',"
    "'$comment':'Written by the build target `schemas`. skew also checks that the links make a node, and the range of "
    "a number in quotes.',"
    "'required':['skew_system'],'properties':{'$schema':{'type':'string'},"
    "'skew_system':{'description':'The format version'},"
    "'base':{'description':'The built-in system that gives what this file leaves out'},"
    "'name':{'type':'string'},'description':{'type':'string'},"
    "'sources':{'description':'Where each key or group comes from','type':'object',"
    "'additionalProperties':{'type':'string'}},"
    "'links':{'description':'The wires of one node','type':'array','items':{'type':'object','required':['from','to'],"
    "'properties':{'from':{'$ref':'#/definitions/parts'},'to':{'$ref':'#/definitions/parts'},"
    "'share':{'type':'number','minimum':0.0001,'maximum':10000}},"
    "'patternProperties':{'^x_':true},'additionalProperties':false}}},"
    "'definitions':{'parts':{'description':'Such as gpu3 or gpu0-7','type':'string'}}}";

#define NUMBER "^ *[+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][+-]?[0-9]+)? *"
static const char PLAIN_PATTERN[] = NUMBER "$";
static const char RATE_PATTERN[] = NUMBER "([KMGTkmgt][iI]?([Bb](/s|ps)?|(byte|bit)(/s)?|bits))?$";

static cJSON *member(cJSON *object, const char *name) {
    cJSON *found = cJSON_GetObjectItemCaseSensitive(object, name);
    return found ? found : cJSON_AddObjectToObject(object, name);
}

static void describe_group(cJSON *group) {
    cJSON_AddStringToObject(group, "type", "object");
    cJSON_AddTrueToObject(member(group, "patternProperties"), "^x_");
    cJSON_AddFalseToObject(group, "additionalProperties");
}

static void describe_key(const Key *key, cJSON *schema) {
    if (key->choices) {
        cJSON_AddItemToObject(schema, "enum",
                              cJSON_CreateStringArray(key->choices, (int)g_strv_length((char **)key->choices)));
        return;
    }
    const char *const types[] = {key->kind == VALUE_WHOLE ? "integer" : "number", "string"};
    cJSON_AddStringToObject(schema, "description", key->unit);
    cJSON_AddItemToObject(schema, "type", cJSON_CreateStringArray(types, 2));
    cJSON_AddNumberToObject(schema, "minimum", key->least);
    cJSON_AddNumberToObject(schema, "maximum", key->most);
    cJSON_AddStringToObject(schema, "pattern", key->kind == VALUE_RATE ? RATE_PATTERN : PLAIN_PATTERN);
}

// Lets `name`, a key or a group, be written in the top level and in each group above it.
static void refer_to(cJSON *root, const char *name) {
    g_autofree char *reference = g_strconcat("#/definitions/", name, NULL);
    cJSON_AddStringToObject(member(member(root, "properties"), name), "$ref", reference);
    for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.')) {
        g_autofree char *above = g_strndup(name, (size_t)(dot - name));
        cJSON *group = member(member(root, "definitions"), above);
        if (!group->child) {
            describe_group(group);
            cJSON_AddNumberToObject(group, "minProperties", 1);
            refer_to(root, above);
        }
        cJSON_AddStringToObject(member(member(group, "properties"), dot + 1), "$ref", reference);
    }
}

// Each member of `properties` and `definitions` gets a line.
static void append_json(GString *out, const cJSON *json, int depth) {
    if (depth == 2 || !cJSON_IsObject(json)) {
        char *text = cJSON_PrintUnformatted(json);
        g_string_append(out, text);
        cJSON_free(text);
        return;
    }
    g_string_append(out, "{\n");
    for (const cJSON *item = json->child; item; item = item->next) {
        g_string_append_printf(out, "%*s\"%s\": ", 2 * depth + 2, "", item->string);
        append_json(out, item, depth + 1);
        g_string_append(out, item->next ? ",\n" : "\n");
    }
    g_string_append_printf(out, "%*s}", 2 * depth, "");
}

void write_system_schema(GString *out) {
    g_autofree char *frame = g_strdelimit(g_strdup(FRAME), "'", '"');
    g_autoptr(cJSON) root = cJSON_Parse(frame);
    describe_group(root);
    cJSON *properties = member(root, "properties"), *definitions = member(root, "definitions");
    cJSON_AddNumberToObject(member(properties, "skew_system"), "const", SYSTEM_VERSION);
    cJSON *bases = cJSON_AddArrayToObject(member(properties, "base"), "enum");
    for (size_t i = 0; system_builtin(i); i++)
        cJSON_AddItemToArray(bases, cJSON_CreateString(system_builtin(i)));
    g_autoptr(GString) parts = g_string_new("^(");
    for (UnitKind kind = 0; kind < UNIT_KINDS; kind++)
        g_string_append_printf(parts, "%s%s", kind ? "|" : "", UNIT_NAMES[kind]);
    cJSON_AddStringToObject(member(definitions, "parts"), "pattern", g_string_append(parts, ")[0-9]+(-[0-9]+)?$")->str);
    for (size_t i = 0; key_at(i); i++) {
        refer_to(root, key_at(i)->name);
        describe_key(key_at(i), member(definitions, key_at(i)->name));
    }
    append_json(out, root, 0);
    g_string_append_c(out, '\n');
}
