// Reads and writes the result file of `skew hw`: one JSON object, which docs/hardware.md describes.
#include "sim/base/input.h"
#include "sim/base/text.h"
#include "sim/measure/measurement.h"

#include <math.h>
#include <string.h>

enum { LARGEST_FILE = 256 << 20 };
#define VERSION_KEY "skew_hw"

static void add_texts(cJSON *out, const char *key, const GPtrArray *texts) {
    cJSON *list = cJSON_AddArrayToObject(out, key);
    for (uint32_t i = 0; i < texts->len; i++)
        cJSON_AddItemToArray(list, cJSON_CreateString(texts->pdata[i]));
}

static cJSON *add_site(cJSON *list, uint32_t line, uint32_t rank) {
    cJSON *json = json_append_object(list);
    json_add_integer(json, "line", line);
    json_add_integer(json, "rank", rank);
    return json;
}

static void add_faults(const Measurement *measurement, cJSON *out) {
    cJSON *list = cJSON_AddArrayToObject(out, "incidents");
    for (uint32_t i = 0; i < measurement->incidents->len; i++) {
        const ObservedFault *observed = &g_array_index(measurement->incidents, ObservedFault, i);
        cJSON *json = add_site(list, observed->line, observed->rank);
        cJSON_AddStringToObject(json, "kind", INCIDENT_NAMES[observed->kind]);
        cJSON_AddStringToObject(json, "buffer", observed->buffer);
        json_add_integer(json, "gpu", observed->gpu);
        json_add_integer(json, "seen_line", observed->seen_line);
        json_add_integer(json, "meant_line", observed->meant_line);
        json_add_integer(json, "count", observed->count);
        cJSON_AddStringToObject(json, "message", observed->message);
    }
    list = cJSON_AddArrayToObject(out, "stuck");
    for (uint32_t i = 0; i < measurement->stuck->len; i++) {
        const StuckOp *stuck = &g_array_index(measurement->stuck, StuckOp, i);
        cJSON_AddStringToObject(add_site(list, stuck->line, stuck->rank), "message", stuck->message);
    }
    if (measurement->error)
        cJSON_AddStringToObject(out, "error", measurement->error);
}

void measurement_add_summary(const Measurement *measurement, cJSON *out) {
    cJSON_AddStringToObject(out, "source", ORIGIN_NAMES[measurement->origin]);
    cJSON_AddBoolToObject(out, "virtual", measurement->origin == ORIGIN_VIRTUAL);
    json_add_integer(out, "gpus", measurement->ranks);
    add_texts(out, "devices", measurement->devices);
    cJSON_AddStringToObject(out, "software", measurement->software);
    cJSON_AddBoolToObject(out, "shared", measurement_is_shared(measurement));
    cJSON_AddStringToObject(out, "collectives", CARRIER_NAMES[measurement->collectives]);
    json_add_integer(out, "scale", measurement->scale);
    json_add_integer(out, "stretch", measurement->stretch);
    cJSON_AddStringToObject(out, "outcome", CONCLUSION_NAMES[measurement->conclusion]);
    if (measurement->conclusion != ENDED_UNOBSERVED)
        cJSON_AddBoolToObject(out, "wrong", measurement->conclusion != ENDED_RIGHT);
    json_add_integer(out, "runs", measurement->runs);
    json_add_integer(out, "wrong_runs", measurement->wrong_runs);
    if (measurement->runs)
        cJSON_AddNumberToObject(out, "time_us", measurement->time_us);
    if (measurement->knows_handover)
        cJSON_AddNumberToObject(out, "handover_us", measurement->handover_us);
    add_faults(measurement, out);
    add_texts(out, "notes", measurement->notes);
}

static void add_us(cJSON *out, const char *key, double us) {
    cJSON_AddNumberToObject(out, key, round(us * 1e3) / 1e3);
}

void measurement_save(const Measurement *measurement, FILE *out) {
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_integer(json, VERSION_KEY, MEASUREMENT_VERSION);
    cJSON_AddStringToObject(json, "trace", measurement->trace);
    cJSON_AddStringToObject(json, "digest", measurement->digest);
    cJSON_AddStringToObject(json, "system", measurement->system);
    measurement_add_summary(measurement, json);
    cJSON *list = measurement->delays ? cJSON_AddArrayToObject(json, "delays") : NULL;
    for (uint32_t i = 0; list && i < measurement->delays->delays->len; i++)
        cJSON_AddItemToArray(list, delay_json(&g_array_index(measurement->delays->delays, Delay, i)));
    list = cJSON_AddArrayToObject(json, "times_us");
    for (uint32_t i = 0; i < measurement->times_us->len; i++)
        cJSON_AddItemToArray(list, cJSON_CreateNumber(g_array_index(measurement->times_us, double, i)));
    list = cJSON_AddArrayToObject(json, "ops");
    for (uint32_t i = 0; i < measurement->ops->len; i++) {
        const MeasuredOp *op = &g_array_index(measurement->ops, MeasuredOp, i);
        cJSON *row = add_site(list, op->line, op->rank);
        cJSON_AddStringToObject(row, "work", WORK_NAMES[op->work]);
        json_add_integer(row, "count", op->count);
        json_add_integer(row, "bytes", op->bytes);
        add_us(row, "start_us", op->start_us);
        add_us(row, "us", op->us);
        add_us(row, "call_us", op->call_us);
        cJSON_AddBoolToObject(row, "resized", op->resized);
        cJSON_AddBoolToObject(row, "finely_cut", op->finely_cut);
        cJSON_AddBoolToObject(row, "alone", op->alone);
    }
    json_write(json, true, out);
}

// Only the first error is kept. A key that is absent has its default, unless it is `needed`.
typedef struct {
    const char *file;
    const char *list; // that holds the object at hand, or NULL
    uint32_t index;
    const cJSON *object;
    GError *error;
} Reader;

static void refuse(Reader *reader, const char *key, const char *should) {
    g_autofree char *where = reader->list ? g_strdup_printf(" of `%s`[%u]", reader->list, reader->index) : g_strdup("");
    fail_at(reader->error ? NULL : &reader->error, reader->file, 0,
            "`%s`%s is not %s; make the file again with `skew hw`", key, where, should);
}

static const cJSON *member(Reader *reader, const char *key, cJSON_bool (*is)(const cJSON *), bool needed,
                           const char *should) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(reader->object, key);
    if (value ? !is(value) : needed)
        refuse(reader, key, should);
    return value && is(value) ? value : NULL;
}

static cJSON_bool is_time(const cJSON *value) {
    return cJSON_IsNumber(value) && value->valuedouble >= 0 && value->valuedouble <= MAX_US;
}

static double read_us(Reader *reader, const char *key, bool needed) {
    const cJSON *value = member(reader, key, is_time, needed, "a time, from 0 to 1e12");
    return value ? value->valuedouble : 0;
}

// It is needed if `otherwise` is below `least`.
static uint64_t read_whole(Reader *reader, const char *key, uint64_t least, uint64_t most, uint64_t otherwise) {
    g_autofree char *should = g_strdup_printf("a whole number from %u to %s", (unsigned)least, text_count(most).text);
    const cJSON *value = member(reader, key, cJSON_IsNumber, otherwise < least, should);
    double number = value ? value->valuedouble : (double)MAX(otherwise, least);
    if (number >= (double)least && number <= (double)most && number == floor(number))
        return (uint64_t)number;
    refuse(reader, key, should);
    return least;
}

static bool read_flag(Reader *reader, const char *key) {
    return cJSON_IsTrue(member(reader, key, cJSON_IsBool, false, "true or false"));
}

static const char *read_exact(Reader *reader, const char *key, bool needed) {
    const cJSON *value = member(reader, key, cJSON_IsString, needed, "a string");
    return value ? value->valuestring : "";
}

static char *read_text(Reader *reader, const char *key, bool needed) {
    return text_printable(read_exact(reader, key, needed));
}

static unsigned read_choice(Reader *reader, const char *key, const char *const *names) {
    const char *text = read_exact(reader, key, true);
    for (unsigned i = 0; names[i]; i++)
        if (g_str_equal(names[i], text))
            return i;
    g_autofree char *all = g_strjoinv(", ", (char **)names), *should = g_strconcat("one of ", all, NULL);
    refuse(reader, key, should);
    return 0;
}

static void read_texts(Reader *reader, const char *key, GPtrArray *texts) {
    const cJSON *list = member(reader, key, cJSON_IsArray, false, "a list"), *item = NULL;
    cJSON_ArrayForEach(item, list) {
        if (cJSON_IsString(item))
            g_ptr_array_add(texts, text_printable(item->valuestring));
        else
            refuse(reader, key, "a list of strings");
    }
}

static uint32_t read_line(Reader *reader, const char *key, uint64_t least) {
    return (uint32_t)read_whole(reader, key, least, INPUT_MAX_LINES, 0);
}

static uint32_t read_rank(Reader *reader, const char *key, const Measurement *measurement) {
    return (uint32_t)read_whole(reader, key, 0, measurement->ranks - 1, 0);
}

static void read_op(Reader *reader, Measurement *measurement) {
    MeasuredOp op = {.line = read_line(reader, "line", 1)};
    op.rank = read_rank(reader, "rank", measurement);
    op.work = read_choice(reader, "work", WORK_NAMES);
    op.count = read_whole(reader, "count", 1, MAX_UNROLLED_OPS, 1);
    op.bytes = read_whole(reader, "bytes", 0, MAX_BYTES, 0);
    op.start_us = read_us(reader, "start_us", false);
    op.us = read_us(reader, "us", op.work < WORK_EVENT);
    op.call_us = read_us(reader, "call_us", false);
    op.resized = read_flag(reader, "resized");
    op.finely_cut = read_flag(reader, "finely_cut");
    op.alone = read_flag(reader, "alone");
    g_array_append_val(measurement->ops, op);
}

static void read_incident(Reader *reader, Measurement *measurement) {
    ObservedFault observed = {.kind = read_choice(reader, "kind", INCIDENT_NAMES)};
    observed.line = read_line(reader, "line", 1);
    observed.rank = read_rank(reader, "rank", measurement);
    observed.gpu = read_rank(reader, "gpu", measurement);
    observed.seen_line = read_line(reader, "seen_line", 0);
    observed.meant_line = read_line(reader, "meant_line", 0);
    observed.count = read_whole(reader, "count", 1, MAX_BYTES, 1);
    observed.buffer = g_strdup(read_exact(reader, "buffer", true));
    observed.message = read_text(reader, "message", true);
    g_array_append_val(measurement->incidents, observed);
}

static void read_stuck(Reader *reader, Measurement *measurement) {
    StuckOp stuck = {.line = read_line(reader, "line", 1)};
    stuck.rank = read_rank(reader, "rank", measurement);
    stuck.message = read_text(reader, "message", true);
    g_array_append_val(measurement->stuck, stuck);
}

static void read_list(Reader *reader, const char *key, void (*read)(Reader *, Measurement *), Measurement *into) {
    const cJSON *whole = reader->object, *list = member(reader, key, cJSON_IsArray, false, "a list");
    reader->list = key;
    reader->index = 0;
    for (const cJSON *item = list ? list->child : NULL; item && !reader->error; item = item->next, reader->index++) {
        reader->object = item;
        read(reader, into);
    }
    reader->list = NULL;
    reader->object = whole;
}

static void read_delays(Reader *reader, Measurement *measurement) {
    const cJSON *list = member(reader, "delays", cJSON_IsArray, false, "a list");
    if (!list || reader->error)
        return;
    g_autofree char *delays = json_print(list, false);
    g_autofree char *witness = g_strdup_printf("{\"skew_witness\":%d,\"delays\":%s}", WITNESS_VERSION, delays);
    measurement->delays = delays_parse(witness, reader->file, &reader->error);
}

static void read_result(Reader *reader, Measurement *measurement) {
    measurement->trace = read_text(reader, "trace", false);
    measurement->digest = read_text(reader, "digest", measurement->origin == ORIGIN_GPU);
    measurement->software = read_text(reader, "software", false);
    measurement->system = read_text(reader, "system", false);
    measurement->ranks = (uint32_t)read_whole(reader, "gpus", 1, MAX_RANKS, 0);
    read_texts(reader, "devices", measurement->devices);
    if (!measurement->devices->len || measurement->devices->len > measurement->ranks)
        refuse(reader, "devices", "a list of one name or more, and no more than `gpus`");
    measurement->collectives = read_choice(reader, "collectives", CARRIER_NAMES);
    measurement->scale = read_whole(reader, "scale", 1, MAX_BYTES, 1);
    measurement->stretch = (uint32_t)read_whole(reader, "stretch", 1, UINT32_MAX, 1);
    measurement->conclusion = read_choice(reader, "outcome", CONCLUSION_NAMES);
    measurement->runs = (uint32_t)read_whole(reader, "runs", 0, UINT32_MAX, 0);
    measurement->wrong_runs = (uint32_t)read_whole(reader, "wrong_runs", 0, measurement->runs, 0);
    measurement->knows_handover = member(reader, "handover_us", is_time, false, "a time, from 0 to 1e12");
    measurement->handover_us = read_us(reader, "handover_us", false);
    measurement->time_us = read_us(reader, "time_us", measurement->runs);
    const cJSON *times = member(reader, "times_us", cJSON_IsArray, false, "a list"), *time = NULL;
    cJSON_ArrayForEach(time, times) {
        if (!is_time(time))
            refuse(reader, "times_us", "a list of times");
        g_array_append_val(measurement->times_us, time->valuedouble);
    }
    read_texts(reader, "notes", measurement->notes);
    read_list(reader, "ops", read_op, measurement);
    read_list(reader, "incidents", read_incident, measurement);
    read_list(reader, "stuck", read_stuck, measurement);
    read_delays(reader, measurement);
    if (measurement->conclusion == ENDED_IN_ERROR)
        measurement->error = read_text(reader, "error", true);
    bool saw_wrong = measurement->incidents->len;
    if ((measurement->conclusion == ENDED_WRONG && !saw_wrong) ||
        (measurement->conclusion == ENDED_RIGHT && (saw_wrong || measurement->wrong_runs || !measurement->runs)))
        refuse(reader, "outcome", "what the runs and the incidents say");
}

bool measurement_is_in(const char *text) {
    return text[strspn(text, " \t\n")] == '{' && strstr(text, "\"" VERSION_KEY "\"");
}

Measurement *measurement_parse(const char *text, const char *file, GError **error) {
    if (!measurement_is_in(text)) {
        fail_at(error, file, 1, "this is no result of `skew hw`; make one with `skew hw TRACE -o FILE`");
        return NULL;
    }
    g_autoptr(cJSON) json = json_parse(text, file, 1, error);
    if (!json)
        return NULL;
    g_autoptr(SkewMeasurement) measurement = measurement_new();
    measurement->file = g_strdup(file);
    Reader reader = {file, .object = json};
    uint64_t version = read_whole(&reader, VERSION_KEY, 1, UINT32_MAX, 0);
    if (version > MEASUREMENT_VERSION)
        fail_at(&reader.error, file, 1, "the file has format version %u, and this skew reads version %d; upgrade skew",
                (uint32_t)version, MEASUREMENT_VERSION);
    measurement->origin = read_choice(&reader, "source", ORIGIN_NAMES);
    if ((read_flag(&reader, "virtual") || measurement->origin == ORIGIN_VIRTUAL) && !reader.error)
        fail_at(&reader.error, file, 0,
                "this result is from the virtual device of `skew record`, where nothing runs, so it is no measurement; "
                "run `skew hw` on a GPU");
    read_result(&reader, measurement);
    if (!reader.error)
        return g_steal_pointer(&measurement);
    g_propagate_error(error, reader.error);
    return NULL;
}

SkewMeasurement *skew_measurement_open(const char *path, GError **error) {
    g_autoptr(Input) input = input_open(path, error);
    g_autofree char *text = input ? input_rest(input, LARGEST_FILE, error) : NULL;
    return text ? measurement_parse(text, input_name(input), error) : NULL;
}
