// A suppression file: JSON Lines, with comments as in a trace. A header has the version, and each later line an entry.
#include "sim/base/input.h"
#include "sim/base/reader.h"
#include "sim/base/text.h"
#include "sim/gate/suppressions.h"

#include <string.h>

enum { SUPPRESSIONS_VERSION = 1, MOST_BYTES = 64 << 20 };

static const char USUAL_REASON[] = "Known when this file was written";

static const char *read_choice(JsonReader *reader, const cJSON *object, const char *field, const char *const *choices) {
    const char *text = reader_text(reader, object, field);
    if (text && g_strv_contains(choices, text))
        return text;
    g_autofree char *cure = text_suggest(text ? text : "", choices, g_strv_length((char **)choices));
    if (text)
        reader_refuse(reader, "`%s` cannot be `%.80s`; %s", field, text, cure);
    else
        reader_refuse(reader, "the entry needs `%s`; %s", field, cure);
    return "";
}

static KeyedOp read_op(JsonReader *reader, const cJSON *entry, const char *field) {
    const cJSON *op = cJSON_GetObjectItemCaseSensitive(entry, field);
    g_autofree char *what = g_strdup_printf("`%s`", field);
    reader_check_members(reader, op, what, (const char *const[]){"name", "file", "function", NULL});
    KeyedOp keyed = {reader_text(reader, op, "name"), reader_text(reader, op, "file"),
                     reader_text(reader, op, "function")};
    if (!keyed.name)
        reader_refuse(reader, "%s needs `name`; give the op's name, or its kind if it has none", what);
    return keyed;
}

static char *read_key(JsonReader *reader, const cJSON *json) {
    const char *named = reader_text(reader, json, "kind"), *hazard = NULL;
    for (FindingKind kind = 0; kind < FINDING_RACE; kind++)
        if (g_strcmp0(named, FINDING_NAMES[kind]) == 0)
            reader_refuse(reader,
                          "a %s cannot be accepted, since races are judged only once it is repaired; remove the entry",
                          named);
    const char *race = FINDING_NAMES[FINDING_RACE];
    const char *kind = read_choice(reader, json, "kind",
                                   (const char *const[]){race, FINDING_NAMES[FINDING_USE_AFTER_FREE],
                                                         FINDING_NAMES[FINDING_USE_BEFORE_ALLOC], NULL});
    if (strcmp(kind, race) == 0)
        hazard = read_choice(reader, json, "hazard", (const char *const[]){"RAW", "WAR", "WAW", NULL});
    else if (reader_text(reader, json, "hazard"))
        reader_refuse(reader, "only a race has a `hazard`; leave it out");
    KeyedOp first = read_op(reader, json, "first"), second = read_op(reader, json, "second");
    const char *buffer = reader_text(reader, json, "buffer");
    if (first.file && second.file && buffer)
        reader_refuse(reader, "where both ops have a `file`, the buffer is no part of the key; leave out `buffer`");
    else if (!(first.file && second.file) && !buffer)
        reader_refuse(
            reader,
            "an op has no `file`, so the entry needs `buffer`; give the one or the other, as the finding has it");
    return identity_key(kind, hazard, buffer, &first, &second);
}

static void read_entry(JsonReader *reader, const cJSON *json, Suppressions *suppressions) {
    reader_check_members(reader, json, "an entry",
                         (const char *const[]){"kind", "hazard", "buffer", "first", "second", "count", "reason", NULL});
    g_autofree char *key = read_key(reader, json);
    const char *reason = reader_text(reader, json, "reason");
    if (!reason || !reason[strspn(reason, " \t\r\n")])
        reader_refuse(reader, "the entry needs a `reason`; say why the fault can stay");
    uint64_t count = reader_whole(reader, json, "count", UINT32_MAX, 1);
    if (!count)
        reader_refuse(reader, "a `count` of 0 accepts nothing; remove the entry");
    const Suppression *twin = g_hash_table_lookup(suppressions->by_key, key);
    if (twin)
        reader_refuse(reader, "line %u has the same entry; keep one, with a `count` for both", twin->line);
    if (reader->error)
        return;
    Suppression *entry = suppressions_add(suppressions, g_steal_pointer(&key));
    entry->reason = g_strdup(reason);
    entry->line = reader->line;
    entry->count = (uint32_t)count;
}

static void read_header(JsonReader *reader, const cJSON *json) {
    double version = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(json, "skew_suppressions"));
    if (version > SUPPRESSIONS_VERSION)
        reader_refuse(reader, "the file has format version %g, and this skew reads version %d; upgrade skew", version,
                      SUPPRESSIONS_VERSION);
    else if (version != SUPPRESSIONS_VERSION)
        reader_refuse(reader,
                      "this is no suppression file; make one with `skew check --write-suppressions FILE`, or begin it "
                      "with the line {\"skew_suppressions\":1}");
    reader_check_members(reader, json, "the header", (const char *const[]){"skew_suppressions", NULL});
}

bool suppressions_read(Suppressions *suppressions, const char *path, GError **error) {
    g_autoptr(Input) input = input_open(path, error);
    g_autofree char *text = input ? input_rest(input, MOST_BYTES, error) : NULL;
    if (!text)
        return false;
    suppressions->file = g_strdup(input_name(input));
    JsonReader reader = {suppressions->file, 0, NULL};
    bool begun = false;
    for (char *rest = text, *line = NULL; !reader.error && (line = strsep(&rest, "\n"));) {
        reader.line++;
        char first = line[strspn(line, " \t")];
        g_autoptr(cJSON) json =
            first && first != '#' ? json_parse(line, reader.file, reader.line, &reader.error) : NULL;
        if (json && begun)
            read_entry(&reader, json, suppressions);
        else if (json)
            read_header(&reader, json);
        begun |= json != NULL;
    }
    if (reader.error)
        g_propagate_error(error, reader.error);
    return !reader.error;
}

static int compare_entries(const void *a, const void *b) {
    return strcmp((*(Suppression *const *)a)->key, (*(Suppression *const *)b)->key);
}

void suppressions_write(const Suppressions *suppressions, const char *reason, FILE *out) {
    fprintf(
        out,
        "# The known faults that `skew check --suppress` accepts. Give each its reason.\n{\"skew_suppressions\":%d}\n",
        SUPPRESSIONS_VERSION);
    g_autofree char *usual = g_utf8_make_valid(reason ? reason : USUAL_REASON, -1);
    g_autoptr(GPtrArray) sorted = g_ptr_array_new();
    g_ptr_array_extend(sorted, suppressions->entries, NULL, NULL);
    g_ptr_array_sort(sorted, compare_entries);
    for (uint32_t i = 0; i < sorted->len; i++) {
        const Suppression *entry = sorted->pdata[i];
        uint32_t count = MAX(entry->most_found, suppressions->partial || entry->suspected ? entry->count : 0);
        if (!count)
            continue;
        g_autoptr(cJSON) json = cJSON_Parse(entry->key);
        if (count > 1)
            json_add_integer(json, "count", count);
        cJSON_AddStringToObject(json, "reason", entry->reason ? entry->reason : usual);
        json_write(json, false, out);
    }
}
