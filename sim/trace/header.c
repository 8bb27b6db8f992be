#include "sim/trace/header.h"

#include "sim/base/text.h"

static void read_ranks(const Fields *fields, Recorded *recorded) {
    fields_ranks(fields, F_RANKS, recorded->ranks);
    const uint32_t *ranks = (const uint32_t *)recorded->ranks->data;
    for (uint32_t i = 0; i < recorded->ranks->len; i++)
        if (ranks[i] >= fields->source->program->ranks || (i && ranks[i] <= ranks[i - 1]))
            fields_reject(fields, F_RANKS, fields->values[F_RANKS], "a rising list of the trace's ranks");
}

static void read_recorded(const Fields *header) {
    const cJSON *object = fields_get(header, F_RECORDED);
    if (object && !cJSON_IsObject(object))
        fields_reject(header, F_RECORDED, object, "an object, such as {\"ranks\":[0],\"gpu_span_us\":100}");
    if (!cJSON_IsObject(object))
        return;
    Fields fields;
    fields_read(&fields, header->source, object, "`recorded`", FIELD(RANKS) | FIELD(GPU_SPAN_US),
                FIELD(GPU) | FIELD(SYSTEM) | FIELD(KERNELS) | FIELD(MEMCPYS) | FIELD(MEMSETS) | FIELD(STRAGGLER) |
                    FIELD(GAP_US));
    Program *program = header->source->program;
    Recorded *recorded = program->recorded = g_new(Recorded, 1);
    *recorded = (Recorded){.ranks = g_array_new(false, false, sizeof(uint32_t)),
                           .gpu = fields_name(&fields, F_GPU, NAME_NONE),
                           .system = fields_name(&fields, F_SYSTEM, NAME_NONE),
                           .gpu_span_us = fields_number(&fields, F_GPU_SPAN_US, MAX_US),
                           .gap_us = fields_number(&fields, F_GAP_US, MAX_US),
                           .kernels = fields_whole(&fields, F_KERNELS, 0, MAX_BYTES - 1, 0),
                           .memcpys = fields_whole(&fields, F_MEMCPYS, 0, MAX_BYTES - 1, 0),
                           .memsets = fields_whole(&fields, F_MEMSETS, 0, MAX_BYTES - 1, 0),
                           .straggler = (uint32_t)fields_whole(&fields, F_STRAGGLER, 0, program->ranks - 1, NO_RANK)};
    read_ranks(&fields, recorded);
}

static void read_sentences(const Fields *fields, Field field, GPtrArray *sentences) {
    for (const cJSON *item = fields_first_string(fields, field); item;
         item = cJSON_IsArray(fields->values[field]) ? item->next : NULL)
        g_ptr_array_add(sentences, text_printable(item->valuestring));
}

void header_read(Source *source, const cJSON *record) {
    Program *program = source->program;
    const cJSON *version = cJSON_GetObjectItemCaseSensitive(record, "skew");
    if (!version)
        source_fail(source, "this is no skew trace, or its header is missing; begin with {\"skew\":1,\"ranks\":N}");
    else if (!cJSON_IsNumber(version) || version->valuedouble < 1)
        source_fail(source, "`skew` is the format's version; make it the number 1");
    else if (version->valuedouble > TRACE_VERSION)
        source_fail(source, "the trace has format version %g, and this skew reads version %d; upgrade skew",
                    version->valuedouble, TRACE_VERSION);
    Fields fields;
    fields_read(&fields, source, record, "the header", FIELD(SKEW) | FIELD(RANKS),
                FIELD(NAME) | FIELD(COMPLETE) | FIELD(ASSUMES) | FIELD(FIXED_RANKS) | FIELD(TOKENS) |
                    FIELD(MODEL_FLOPS) | FIELD(HBM_BYTES) | FIELD(WARNINGS) | FIELD(RECORDED) | FIELD(DTYPE));
    fields_whole(&fields, F_SKEW, 1, TRACE_VERSION, 1);
    program->ranks = (uint32_t)fields_whole(&fields, F_RANKS, 1, MAX_RANKS, 1);
    program->title = fields_name(&fields, F_NAME, NAME_NONE);
    program->complete = fields_flag(&fields, F_COMPLETE, true);
    if (cJSON_IsString(fields_get(&fields, F_FIXED_RANKS)))
        program->fixed_because = fields_name(&fields, F_FIXED_RANKS, NAME_NONE);
    program->fixed_ranks = program->fixed_because || fields_flag(&fields, F_FIXED_RANKS, false);
    program->yield = (Yield){fields_number(&fields, F_TOKENS, 1e24), fields_number(&fields, F_MODEL_FLOPS, 1e30),
                             fields_number(&fields, F_HBM_BYTES, 1e21), fields_dtype(&fields)};
    read_sentences(&fields, F_ASSUMES, program->assumptions);
    read_sentences(&fields, F_WARNINGS, program->warnings);
    read_recorded(&fields);
}
