// Reads and writes delays as a witness file: JSON, one delay a line, for people to edit.
#include "sim/base/input.h"
#include "sim/base/reader.h"
#include "sim/base/text.h"
#include "sim/engine/delays.h"

#include <string.h>

enum { LARGEST_FILE = 16 << 20 };

static const char *const PHASES[] = {[PHASE_CALL] = "call", [PHASE_START] = "start", [PHASE_END] = "end", NULL};

static Delay read_delay(JsonReader *reader, const cJSON *json) {
    reader_check_members(reader, json, "a delay",
                         (const char *const[]){"line", "name", "rank", "iteration", "launch_line", "launch_iteration",
                                               "part", "at", "us", NULL});
    const char *at = reader_text(reader, json, "at"), *part = reader_text(reader, json, "part");
    Delay delay = {.line = (uint32_t)reader_whole(reader, json, "line", INPUT_MAX_LINES, 0),
                   .rank = reader_whole(reader, json, "rank", MAX_RANKS - 1, EVERY),
                   .iteration = reader_whole(reader, json, "iteration", MAX_UNROLLED_OPS, EVERY),
                   .launch_line = (uint32_t)reader_whole(reader, json, "launch_line", INPUT_MAX_LINES, 0),
                   .launch_iteration = reader_whole(reader, json, "launch_iteration", MAX_UNROLLED_OPS, EVERY),
                   .host_part = g_strcmp0(part, "host") == 0,
                   .us = cJSON_GetNumberValue(cJSON_GetObjectItemCaseSensitive(json, "us")),
                   .name = g_strdup(reader_text(reader, json, "name")),
                   .file_line = reader->line};
    while (PHASES[delay.at] && g_strcmp0(PHASES[delay.at], at) != 0)
        delay.at++;
    if (!delay.line)
        reader_refuse(reader, "a delay needs `line`, its op's line in the trace; add it");
    if (!PHASES[delay.at])
        reader_refuse(reader, "a delay needs `at`; make it \"call\", \"start\" or \"end\"");
    if (!(delay.us >= 0 && delay.us <= MAX_US))
        reader_refuse(reader, "a delay needs `us`; make it a number from 0 to %g", MAX_US);
    if (part && !delay.host_part)
        reader_refuse(reader, "`part` can only be \"host\"; leave it out for the stream's part");
    return delay;
}

// cJSON keeps no places. The delays are the values two levels deep after `from`, so this moves it to the next of
// those, counting lines.
static const char *seek_delay(const char *from, int *depth, uint32_t *line) {
    for (bool quoted = false; *from; from++) {
        *line += *from == '\n';
        if (quoted && *from == '\\')
            from++;
        else if (*from == '"')
            quoted = !quoted;
        else if (!quoted && strchr("}]", *from))
            --*depth;
        else if (!quoted && strchr("{[", *from) && ++*depth == 3)
            return from + 1;
    }
    return from;
}

static void read_witness(JsonReader *reader, const cJSON *json, const char *text, SkewDelays *delays) {
    uint64_t version = reader_whole(reader, json, "skew_witness", UINT32_MAX, 0);
    if (!version)
        reader_refuse(
            reader,
            "this is no witness file; make one with `skew explore --witness`, or begin it with {\"skew_witness\":1");
    if (version > WITNESS_VERSION)
        reader_refuse(reader, "the file has format version %u, and this skew reads version %d; upgrade skew",
                      (uint32_t)version, WITNESS_VERSION);
    reader_check_members(reader, json, "a witness",
                         (const char *const[]){"skew_witness", "note", "system", "gpus", "delays", NULL});
    delays->note = g_strdup(reader_text(reader, json, "note"));
    delays->system = g_strdup(reader_text(reader, json, "system"));
    delays->gpus = (uint32_t)reader_whole(reader, json, "gpus", MAX_RANKS, 0);
    const cJSON *list = cJSON_GetObjectItemCaseSensitive(json, "delays");
    if (!cJSON_IsArray(list))
        reader_refuse(reader, "a witness needs `delays`; make it a list, which may be empty");
    int depth = 0;
    for (const cJSON *item = list ? list->child : NULL; item && !reader->error; item = item->next) {
        text = seek_delay(text, &depth, &reader->line);
        Delay delay = read_delay(reader, item);
        g_array_append_val(delays->delays, delay);
    }
}

SkewDelays *skew_delays_open(const char *path, GError **error) {
    g_autoptr(Input) input = input_open(path, error);
    g_autofree char *text = input ? input_rest(input, LARGEST_FILE, error) : NULL;
    return text ? delays_parse(text, input_name(input), error) : NULL;
}

SkewDelays *delays_parse(const char *text, const char *file, GError **error) {
    g_autoptr(cJSON) json = json_parse(text, file, 1, error);
    if (!json)
        return NULL;
    g_autoptr(SkewDelays) delays = delays_new();
    delays->file = g_strdup(file);
    JsonReader reader = {delays->file, 1, NULL};
    read_witness(&reader, json, text, delays);
    if (!reader.error)
        return g_steal_pointer(&delays);
    g_propagate_error(error, reader.error);
    return NULL;
}

cJSON *delay_json(const Delay *delay) {
    cJSON *json = cJSON_CreateObject();
    json_add_integer(json, "line", delay->line);
    if (delay->name)
        cJSON_AddStringToObject(json, "name", delay->name);
    const struct {
        const char *key;
        uint64_t value;
    } numbers[] = {{"rank", delay->rank},
                   {"iteration", delay->iteration},
                   {"launch_line", delay->launch_line ? delay->launch_line : EVERY},
                   {"launch_iteration", delay->launch_iteration}};
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        if (numbers[i].value != EVERY)
            json_add_integer(json, numbers[i].key, numbers[i].value);
    if (delay->host_part)
        cJSON_AddStringToObject(json, "part", "host");
    cJSON_AddStringToObject(json, "at", PHASES[delay->at]);
    cJSON_AddNumberToObject(json, "us", delay->us);
    return json;
}

// Takes `json`.
static void print_value(const char *before, cJSON *json, const char *after, FILE *out) {
    g_autofree char *text = json_print(json, false);
    fprintf(out, "%s%s%s", before, text, after);
    cJSON_Delete(json);
}

void skew_delays_write(const SkewDelays *delays, FILE *out) {
    fprintf(out, "{\n  \"skew_witness\": %d,\n", WITNESS_VERSION);
    if (delays->note)
        print_value("  \"note\": ", cJSON_CreateString(delays->note), ",\n", out);
    if (delays->system)
        print_value("  \"system\": ", cJSON_CreateString(delays->system), ",\n", out);
    if (delays->gpus)
        fprintf(out, "  \"gpus\": %u,\n", delays->gpus);
    fputs("  \"delays\": [", out);
    for (uint32_t i = 0; i < delays->delays->len; i++)
        print_value("\n    ", delay_json(&g_array_index(delays->delays, Delay, i)),
                    i + 1 < delays->delays->len ? "," : "\n  ", out);
    fputs("]\n}\n", out);
}
