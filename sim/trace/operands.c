#include "sim/trace/operands.h"

static void read_region(const Fields *op_fields, Field field, const cJSON *value, Mode mode) {
    Source *source = op_fields->source;
    Region region = {.mode = mode};
    if (cJSON_IsString(value)) {
        region.buffer = program_intern(source->program, value->valuestring);
    } else if (cJSON_IsObject(value)) {
        const FieldSet shaped = FIELD(OFFSET) | FIELD(BYTES) | FIELD(COUNT) | FIELD(STRIDE);
        Fields fields;
        fields_read(&fields, source, value, "a region", FIELD(BUF),
                    shaped | FIELD(GPU) | FIELD(GUESSED) | FIELD(POSSIBLE));
        region.buffer = fields_name(&fields, F_BUF, NAME_NONE);
        region.gpu = fields_peer(&fields, F_GPU);
        region.possible = fields_flag(&fields, F_POSSIBLE, false);
        region.guessed = fields_flag(&fields, F_GUESSED, false) || region.possible;
        if (fields.present & shaped) {
            Shape shape = {fields_whole(&fields, F_OFFSET, 0, MAX_BYTES - 1, 0),
                           fields_whole(&fields, F_BYTES, 0, MAX_BYTES - 1, BYTES_TO_END),
                           fields_whole(&fields, F_COUNT, 0, MAX_BYTES - 1, 1),
                           fields_whole(&fields, F_STRIDE, 0, MAX_BYTES - 1, BYTES_TO_END)};
            region.shape = source->program->shapes->len;
            g_array_append_val(source->program->shapes, shape);
        }
    } else {
        fields_reject(op_fields, field, value, "a buffer's name, or a region such as {\"buf\":\"x\",\"bytes\":64}");
    }
    g_array_append_val(source->program->regions, region);
}

static void read_regions(const Fields *fields, Op *op) {
    static const struct {
        Field field;
        Mode mode;
        bool list;
    } kinds[] = {{F_EARLY_READS, MODE_EARLY_READ, true}, {F_READS, MODE_READ, true}, {F_SRC, MODE_READ, false},
                 {F_WRITES, MODE_WRITE, true},           {F_DST, MODE_WRITE, false}, {F_ATOMICS, MODE_ATOMIC, true}};
    const GArray *regions = fields->source->program->regions;
    op->first_region = regions->len;
    for (size_t i = 0; i < G_N_ELEMENTS(kinds); i++) {
        const cJSON *value = fields_get(fields, kinds[i].field);
        if (!value)
            continue;
        if (!kinds[i].list) {
            read_region(fields, kinds[i].field, value, kinds[i].mode);
        } else if (cJSON_IsArray(value)) {
            for (const cJSON *item = value->child; item && !fields->source->error; item = item->next)
                read_region(fields, kinds[i].field, item, kinds[i].mode);
        } else {
            fields_reject(fields, kinds[i].field, value, "a list of regions, such as [\"x\"]");
        }
    }
    op->region_count = regions->len - op->first_region;
    for (uint32_t i = 0; i < op->region_count; i++)
        op->has_guess |= program_region(fields->source->program, op, i)->guessed;
}

// Of fields that share a member of Op, an op has at most one.
static Field whichever(const Fields *fields, FieldSet choices) {
    FieldSet present = fields->present & choices;
    return field_set_first(present ? present : choices);
}

static void read_amounts(const Fields *fields, Op *op) {
    static const char *const spaces[] = {
        [SPACE_DEVICE] = "device", [SPACE_PINNED] = "pinned", [SPACE_PAGEABLE] = "pageable"};
    int space = fields_choice(fields, F_SPACE, spaces, G_N_ELEMENTS(spaces));
    op->space = space < 0 ? SPACE_DEVICE : (uint8_t)space;
    op->dtype = fields_dtype(fields);
    op->has_us = fields->present & FIELD(US);
    op->us = fields_number(fields, F_US, MAX_US);
    if (op->kind == OP_KERNEL || op->kind == OP_HOST) {
        op->flops = fields_number(fields, F_FLOPS, 1e24);
        op->mem_bytes = fields_number(fields, F_MEM_BYTES, 1e21);
        op->sms = (uint32_t)fields_whole(fields, F_SMS, 1, INT32_MAX, 0);
    } else {
        op->has_bytes = fields->present & FIELD(BYTES);
        op->bytes = fields_whole(fields, F_BYTES, 0, MAX_BYTES - 1, 0);
        if (op->kind == OP_VIEW)
            op->offset = fields_whole(fields, F_OFFSET, 0, MAX_BYTES - 1, 0);
        else
            op->value = fields_signed(fields, whichever(fields, FIELD(VALUE) | FIELD(PRIORITY)), MAX_BYTES - 1);
        op->equals = fields_choice(fields, F_CMP, (const char *const[]){">=", "=="}, 2) == 1;
    }
}

// A copy or a memset has its regions, or else its size.
static void read_extent(const Fields *fields, Op *op) {
    bool copy = op->kind == OP_MEMCPY;
    FieldSet regions = FIELD(DST) | (copy ? FIELD(SRC) : 0), size = FIELD(BYTES) | (copy ? FIELD(DIRECTION) : 0);
    FieldSet wanted = fields->present & regions || !(fields->present & size) ? regions : size;
    if (wanted & ~fields->present)
        source_fail(fields->source, "%s needs the field `%s`; add it", OP_NAMES[op->kind],
                    FIELD_NAMES[field_set_first(wanted & ~fields->present)]);
    else if (wanted == regions && fields->present & size)
        source_fail(fields->source, "`%s` is for a %s with no buffers; remove it, and give each region its `bytes`",
                    FIELD_NAMES[field_set_first(fields->present & size)], OP_NAMES[op->kind]);
    int direction = fields_choice(fields, F_DIRECTION, DIRECTION_NAMES, DIRECTION_COUNT);
    op->direction = (uint8_t)MAX(direction, 0);
}

void operands_read_pace(const Fields *fields) {
    Program *program = fields->source->program;
    if (!(fields->present & (FIELD(CALL_US) | FIELD(RESIDUAL_US) | FIELD(WAIT_US) | FIELD(TAIL_US))))
        return;
    Pace pace = {fields_number(fields, F_CALL_US, MAX_US), fields_signed_number(fields, F_RESIDUAL_US, MAX_US),
                 fields_number(fields, F_WAIT_US, MAX_US), fields_number(fields, F_TAIL_US, MAX_US)};
    if (fields->present & (FIELD(WAIT_US) | FIELD(TAIL_US)) && !(fields->present & FIELD(US)))
        source_fail(fields->source, "`wait_us` and `tail_us` go with a recorded time; add `us`");
    g_array_set_size(program->paces, program->ops->len);
    g_array_append_val(program->paces, pace);
}

void operands_read(const Fields *fields, Op *op) {
    op->name = fields_name(fields, F_NAME, NAME_NONE);
    const cJSON *at = fields_first_string(fields, F_AT);
    op->at = at ? program_intern(fields->source->program, at->valuestring) : NAME_NONE;
    op->thread = fields_name(fields, F_THREAD, NAME_MAIN);
    op->stream = fields_name(fields, F_STREAM, NAME_DEFAULT);
    op->has_stream = fields->present & FIELD(STREAM);
    op->gpu = fields_peer(fields, F_GPU);
    op->object =
        fields_name(fields, whichever(fields, FIELD(BUF) | FIELD(EVENT) | FIELD(FLAG) | FIELD(GRAPH)), NAME_NONE);
    op->detail = fields_name(fields, whichever(fields, FIELD(OF) | FIELD(TAG)), NAME_NONE);
    op->peer = fields_peer(fields, whichever(fields, FIELD(PEER) | FIELD(ROOT) | FIELD(FROM)));
    op->has_from = fields->present & FIELD(FROM);
    op->sync = fields_flag(fields, F_SYNC, false);
    op->blocking = fields_flag(fields, F_BLOCKING, false);
    read_amounts(fields, op);
    read_regions(fields, op);
    op->has_call_us = fields->present & FIELD(CALL_US);
    op->inferred = fields_flag(fields, F_INFERRED, false);
    if (op->kind == OP_MEMCPY || op->kind == OP_MEMSET)
        read_extent(fields, op);
}
