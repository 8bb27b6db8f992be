#include "sim/trace/fields.h"

#include "sim/base/text.h"

#include <math.h>
#include <string.h>

const char *const FIELD_NAMES[FIELD_COUNT] = {
    [F_OP] = "op",
    [F_NAME] = "name",
    [F_STREAM] = "stream",
    [F_US] = "us",
    [F_READS] = "reads",
    [F_WRITES] = "writes",
    [F_RANK] = "rank",
    [F_EVENT] = "event",
    [F_BUF] = "buf",
    [F_OFFSET] = "offset",
    [F_BYTES] = "bytes",
    [F_AT] = "at",
    [F_SRC] = "src",
    [F_DST] = "dst",
    [F_THREAD] = "thread",
    [F_GPU] = "gpu",
    [F_FLOPS] = "flops",
    [F_MEM_BYTES] = "mem_bytes",
    [F_DTYPE] = "dtype",
    [F_COMM] = "comm",
    [F_PEER] = "peer",
    [F_COUNT] = "count",
    [F_STRIDE] = "stride",
    [F_GUESSED] = "guessed",
    [F_POSSIBLE] = "possible",
    [F_SMS] = "sms",
    [F_ATOMICS] = "atomics",
    [F_EARLY_READS] = "early_reads",
    [F_OF] = "of",
    [F_SPACE] = "space",
    [F_SYNC] = "sync",
    [F_FROM] = "from",
    [F_FLAG] = "flag",
    [F_ROOT] = "root",
    [F_TAG] = "tag",
    [F_GRAPH] = "graph",
    [F_BLOCKING] = "blocking",
    [F_RANKS] = "ranks",
    [F_SKEW] = "skew",
    [F_COMPLETE] = "complete",
    [F_ASSUMES] = "assumes",
    [F_VALUE] = "value",
    [F_CMP] = "cmp",
    [F_PRIORITY] = "priority",
    [F_FIXED_RANKS] = "fixed_ranks",
    [F_TOKENS] = "tokens",
    [F_MODEL_FLOPS] = "model_flops",
    [F_HBM_BYTES] = "hbm_bytes",
    [F_CALL_US] = "call_us",
    [F_RESIDUAL_US] = "residual_us",
    [F_WAIT_US] = "wait_us",
    [F_TAIL_US] = "tail_us",
    [F_INFERRED] = "inferred",
    [F_DIRECTION] = "direction",
    [F_SPANS] = "spans",
    [F_WARNINGS] = "warnings",
    [F_RECORDED] = "recorded",
    [F_SYSTEM] = "system",
    [F_GPU_SPAN_US] = "gpu_span_us",
    [F_GAP_US] = "gap_us",
    [F_KERNELS] = "kernels",
    [F_MEMCPYS] = "memcpys",
    [F_MEMSETS] = "memsets",
    [F_STRAGGLER] = "straggler",
};

void source_fail(Source *source, const char *format, ...) {
    if (source->error)
        return;
    va_list arguments;
    va_start(arguments, format);
    fail_at_va(&source->error, source->program->file, source->line, format, arguments);
    va_end(arguments);
}

static Field find_field(const char *name) {
    Field field = 0;
    while (field < FIELD_COUNT && (FIELD_NAMES[field][0] != name[0] || strcmp(FIELD_NAMES[field], name) != 0))
        field++;
    return field;
}

static void reject_member(Source *source, const char *name, const char *what, FieldSet allowed) {
    const char *names[FIELD_COUNT];
    size_t count = 0;
    for (Field field = 0; field < FIELD_COUNT; field++)
        if (allowed >> field & 1)
            names[count++] = FIELD_NAMES[field];
    g_autofree char *cure = text_suggest(name, names, count);
    source_fail(source, "%s has no field `%.80s`; %s", what, name, cure);
}

void fields_read(Fields *fields, Source *source, const cJSON *object, const char *what, FieldSet required,
                 FieldSet optional) {
    fields->source = source;
    fields->present = 0;
    for (const cJSON *member = object->child; member; member = member->next) {
        Field field = find_field(member->string);
        if (!((required | optional) >> field & 1)) {
            if (!g_str_has_prefix(member->string, "x_"))
                reject_member(source, member->string, what, required | optional);
            continue;
        }
        if (fields->present >> field & 1)
            source_fail(source, "`%s` is given twice; merge the two, or remove one", member->string);
        fields->present |= (FieldSet)1 << field;
        fields->values[field] = member;
    }
    FieldSet missing = required & ~fields->present;
    if (missing)
        source_fail(source, "%s needs the field `%s`; add it", what, FIELD_NAMES[field_set_first(missing)]);
}

void fields_reject(const Fields *fields, Field field, const cJSON *value, const char *wanted) {
    bool overflowed = cJSON_IsNumber(value) && !isfinite(value->valuedouble);
    g_autofree char *found = json_print(value, false);
    source_fail(fields->source, "`%s` is %.60s; make it %s", FIELD_NAMES[field], overflowed ? "too large" : found,
                wanted);
}

bool fields_flag(const Fields *fields, Field field, bool otherwise) {
    const cJSON *value = fields_get(fields, field);
    if (value && !cJSON_IsBool(value))
        fields_reject(fields, field, value, "true or false, without quotes");
    return value ? cJSON_IsTrue(value) : otherwise;
}

static double number_within(const Fields *fields, Field field, double least, double most) {
    const cJSON *value = fields_get(fields, field);
    if (!value)
        return 0;
    if (cJSON_IsNumber(value) && value->valuedouble >= least && value->valuedouble <= most)
        return value->valuedouble;
    g_autofree char *wanted = g_strdup_printf("a number from %g to %g", least, most);
    fields_reject(fields, field, value, wanted);
    return 0;
}

double fields_number(const Fields *fields, Field field, double most) {
    return number_within(fields, field, 0, most);
}

double fields_signed_number(const Fields *fields, Field field, double most) {
    return number_within(fields, field, -most, most);
}

static uint64_t whole(const Fields *fields, Field field, const cJSON *value, uint64_t least, uint64_t most) {
    double number = value->valuedouble;
    if (cJSON_IsNumber(value) && number >= (double)least && number <= (double)most && number == floor(number))
        return (uint64_t)number;
    g_autofree char *wanted = g_strdup_printf("a whole number from %s to the limit of %s%s", text_count(least).text,
                                              text_count(most).text, cJSON_IsString(value) ? ", without quotes" : "");
    fields_reject(fields, field, value, wanted);
    return least;
}

uint64_t fields_whole(const Fields *fields, Field field, uint64_t least, uint64_t most, uint64_t otherwise) {
    const cJSON *value = fields_get(fields, field);
    return value ? whole(fields, field, value, least, most) : otherwise;
}

int64_t fields_signed(const Fields *fields, Field field, int64_t most) {
    const cJSON *value = fields_get(fields, field);
    if (!value)
        return 0;
    if (cJSON_IsNumber(value) && fabs(value->valuedouble) <= (double)most &&
        value->valuedouble == floor(value->valuedouble))
        return (int64_t)value->valuedouble;
    g_autofree char *wanted = g_strdup_printf("a whole number within %s of 0", text_count((uint64_t)most).text);
    fields_reject(fields, field, value, wanted);
    return 0;
}

Name fields_name(const Fields *fields, Field field, Name otherwise) {
    const cJSON *value = fields_get(fields, field);
    if (!value)
        return otherwise;
    if (cJSON_IsString(value))
        return program_intern(fields->source->program, value->valuestring);
    fields_reject(fields, field, value, "a string, in double quotes");
    return otherwise;
}

Peer fields_peer(const Fields *fields, Field field) {
    const cJSON *value = fields_get(fields, field);
    if (!value)
        return (Peer){0};
    if (cJSON_IsNumber(value) && value->valuedouble >= 0)
        return (Peer){.number = (int32_t)whole(fields, field, value, 0, MAX_RANKS - 1), .absolute = true};
    const char *text = cJSON_IsString(value) ? value->valuestring : "";
    gint64 step = 0;
    if ((*text != '+' && *text != '-') || !g_ascii_string_to_signed(text, 10, -(1 << 29), 1 << 29, &step, NULL))
        fields_reject(fields, field, value, "a number such as 3, or a relative one in quotes such as \"+1\" or \"-1\"");
    return (Peer){.number = (int32_t)step};
}

int fields_choice(const Fields *fields, Field field, const char *const *choices, size_t count) {
    const cJSON *value = fields_get(fields, field);
    if (!value)
        return -1;
    if (!cJSON_IsString(value)) {
        fields_reject(fields, field, value, "a string, in double quotes");
        return -1;
    }
    for (size_t i = 0; i < count; i++)
        if (choices[i][0] == value->valuestring[0] && strcmp(choices[i], value->valuestring) == 0)
            return (int)i;
    g_autofree char *cure = text_suggest(value->valuestring, choices, count);
    source_fail(fields->source, "unknown %s `%.80s`; %s", FIELD_NAMES[field], value->valuestring, cure);
    return -1;
}

uint8_t fields_dtype(const Fields *fields) {
    return (uint8_t)(fields_choice(fields, F_DTYPE, DTYPE_NAMES + 1, DTYPE_COUNT - 1) + 1);
}

void fields_ranks(const Fields *fields, Field field, GArray *numbers) {
    const cJSON *value = fields_get(fields, field);
    g_array_set_size(numbers, 0);
    bool list = cJSON_IsArray(value);
    if (list && !value->child)
        fields_reject(fields, field, value, "a list of one rank or more");
    for (const cJSON *item = list ? value->child : value; item && !fields->source->error;
         item = list ? item->next : NULL) {
        uint32_t rank = (uint32_t)whole(fields, field, item, 0, MAX_RANKS - 1);
        g_array_append_val(numbers, rank);
    }
}

const cJSON *fields_first_string(const Fields *fields, Field field) {
    const cJSON *value = fields_get(fields, field);
    if (!value || cJSON_IsString(value))
        return value;
    bool strings = cJSON_IsArray(value);
    for (const cJSON *item = value->child; item; item = item->next)
        strings = strings && cJSON_IsString(item);
    if (!strings)
        fields_reject(fields, field, value, "a string, or a list of strings");
    return strings ? value->child : NULL;
}
