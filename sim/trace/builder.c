#include "sim/trace/builder.h"

#include "sim/base/idmap.h"
#include "sim/base/text.h"
#include "sim/trace/header.h"
#include "sim/trace/operands.h"

#include <string.h>

#define LABELS (FIELD(OP) | FIELD(NAME) | FIELD(AT))
#define ON_ANY_OP (LABELS | FIELD(RANK) | FIELD(COMM) | FIELD(THREAD) | FIELD(GPU) | FIELD(STREAM) | FIELD(CALL_US))
#define TIMES (FIELD(US) | FIELD(RESIDUAL_US))
#define NCCL_FIELDS (FIELD(BYTES) | FIELD(DTYPE) | FIELD(TAG) | TIMES | FIELD(WAIT_US) | FIELD(TAIL_US))
#define COLLECTIVE_FIELDS (NCCL_FIELDS | FIELD(SRC) | FIELD(DST))

static const struct {
    FieldSet required, optional;
} GRAMMAR[OP_KIND_COUNT] = {
    [OP_ALLOC] = {FIELD(BUF) | FIELD(BYTES), FIELD(SPACE)},
    [OP_VIEW] = {FIELD(BUF) | FIELD(OF), FIELD(OFFSET) | FIELD(BYTES)},
    [OP_FREE] = {FIELD(BUF), 0},
    [OP_RECORD_STREAM] = {FIELD(BUF), 0},
    [OP_KERNEL] = {0, TIMES | FIELD(FLOPS) | FIELD(MEM_BYTES) | FIELD(DTYPE) | FIELD(SMS) | FIELD(READS) |
                          FIELD(WRITES) | FIELD(ATOMICS) | FIELD(EARLY_READS)},
    [OP_MEMCPY] = {0, FIELD(SRC) | FIELD(DST) | FIELD(SYNC) | FIELD(BYTES) | FIELD(DIRECTION) | TIMES},
    [OP_MEMSET] = {0, FIELD(DST) | FIELD(BYTES) | TIMES},
    [OP_HOST] = {0, FIELD(US) | FIELD(READS) | FIELD(WRITES)},
    [OP_STREAM] = {FIELD(STREAM), FIELD(BLOCKING) | FIELD(PRIORITY)},
    [OP_RECORD] = {FIELD(EVENT), 0},
    [OP_WAIT] = {FIELD(EVENT), FIELD(FROM) | FIELD(INFERRED)},
    [OP_EVENT_SYNC] = {FIELD(EVENT), FIELD(FROM) | FIELD(INFERRED)},
    [OP_STREAM_SYNC] = {0, FIELD(INFERRED)},
    [OP_NOTIFY] = {FIELD(FLAG), FIELD(PEER)},
    [OP_AWAIT] = {FIELD(FLAG), FIELD(PEER)},
    [OP_SIGNAL] = {FIELD(FLAG), FIELD(PEER)},
    [OP_WAIT_SIGNAL] = {FIELD(FLAG), FIELD(PEER)},
    [OP_WRITE_VALUE] = {FIELD(FLAG) | FIELD(VALUE), FIELD(PEER)},
    [OP_WAIT_VALUE] = {FIELD(FLAG) | FIELD(VALUE), FIELD(CMP)},
    [OP_ALL_REDUCE] = {0, COLLECTIVE_FIELDS},
    [OP_ALL_GATHER] = {0, COLLECTIVE_FIELDS},
    [OP_REDUCE_SCATTER] = {0, COLLECTIVE_FIELDS},
    [OP_ALL_TO_ALL] = {0, COLLECTIVE_FIELDS},
    [OP_BROADCAST] = {FIELD(ROOT), COLLECTIVE_FIELDS},
    [OP_REDUCE] = {FIELD(ROOT), COLLECTIVE_FIELDS},
    [OP_SEND] = {FIELD(PEER), NCCL_FIELDS | FIELD(SRC)},
    [OP_RECV] = {FIELD(PEER), NCCL_FIELDS | FIELD(DST)},
    [OP_CAPTURE_BEGIN] = {FIELD(GRAPH), 0},
    [OP_GRAPH_LAUNCH] = {FIELD(GRAPH), 0},
    [OP_COMM] = {FIELD(COMM) | FIELD(RANKS), FIELD(SPANS)},
    [OP_REPEAT] = {FIELD(COUNT), 0},
};

struct Builder {
    Source source;
    uint32_t loop;     // the innermost open one
    uint64_t position; // of the next op
    IdMap comms;       // Name to index in Program.comms, plus 1
    GHashTable *sets;  // RankSet to its index in Program.rank_sets
    GArray *numbers;   // scratch
};

static guint hash_set(const void *data) {
    const RankSet *set = data;
    uint64_t hash = 1;
    for (uint32_t i = 0; i < set->count; i++)
        hash = id_hash(hash + set->ranks[i]);
    return (guint)hash;
}

static gboolean equal_sets(const void *a, const void *b) {
    const RankSet *left = a, *right = b;
    return left->count == right->count && !memcmp(left->ranks, right->ranks, left->count * sizeof(uint32_t));
}

Builder *builder_new(const char *file) {
    Builder *builder = g_new0(Builder, 1);
    builder->source.program = program_new(file);
    builder->sets = g_hash_table_new(hash_set, equal_sets);
    builder->numbers = g_array_new(false, false, sizeof(uint32_t));
    idmap_put(&builder->comms, NAME_WORLD, GUINT_TO_POINTER(1));
    return builder;
}

void builder_free(Builder *builder) {
    if (!builder)
        return;
    g_hash_table_unref(builder->sets);
    g_array_unref(builder->numbers);
    idmap_clear(&builder->comms, NULL);
    program_free(builder->source.program);
    g_free(builder);
}

// Reads a rank list into `builder->numbers`, and returns the index of its set.
static uint32_t read_rank_set(Builder *builder, const Fields *fields, Field field) {
    fields_ranks(fields, field, builder->numbers);
    if (builder->source.error)
        return 0;
    uint32_t count = builder->numbers->len;
    g_autofree RankSet *set = rank_set_new(builder->numbers, builder->source.line);
    qsort(set->ranks, count, sizeof(uint32_t), compare_numbers);
    for (uint32_t i = 1; i < count; i++)
        if (set->ranks[i] == set->ranks[i - 1])
            source_fail(&builder->source, "`%s` lists %u twice; remove one", FIELD_NAMES[field], set->ranks[i]);
    uint32_t index = GPOINTER_TO_UINT(g_hash_table_lookup(builder->sets, set));
    if (!index) {
        GPtrArray *sets = builder->source.program->rank_sets;
        index = sets->len;
        g_hash_table_insert(builder->sets, set, GUINT_TO_POINTER(index));
        g_ptr_array_add(sets, g_steal_pointer(&set));
    }
    return index;
}

static GArray *read_spans(const Fields *fields, const GArray *members) {
    const cJSON *value = fields_get(fields, F_SPANS);
    GArray *spans = value ? g_array_new(false, false, sizeof(uint32_t)) : NULL;
    if (!value || g_strcmp0(cJSON_GetStringValue(value), "all") == 0)
        return spans;
    fields_ranks(fields, F_SPANS, spans);
    g_array_sort(spans, compare_numbers);
    const uint32_t *gpus = (const uint32_t *)spans->data;
    bool sound = !program_is_mirrored(fields->source->program) && spans->len;
    for (uint32_t i = 1; sound && i < spans->len; i++)
        sound = gpus[i] != gpus[i - 1];
    for (uint32_t i = 0; sound && i < members->len; i++)
        sound = bsearch(&g_array_index(members, uint32_t, i), gpus, spans->len, sizeof *gpus, compare_numbers);
    if (!sound)
        fields_reject(
            fields, F_SPANS, value,
            "\"all\" or, unless ranks are mirrored, a list that has each of its GPUs once, the members among them");
    return spans;
}

static void declare_comm(Builder *builder, const Fields *fields) {
    Program *program = builder->source.program;
    Comm comm = {.name = fields_name(fields, F_COMM, NAME_NONE), .line = builder->source.line};
    const cJSON *ranks = fields_get(fields, F_RANKS);
    if (ranks && !cJSON_IsArray(ranks))
        fields_reject(fields, F_RANKS, ranks, "a list of GPUs, such as [0,1]");
    comm.ranks = read_rank_set(builder, fields, F_RANKS);
    uint32_t known = GPOINTER_TO_UINT(idmap_get(&builder->comms, comm.name));
    if (known == 1) {
        source_fail(&builder->source, "`world` exists already, and holds every GPU; choose another name");
    } else if (known && program_comm(program, known - 1)->ranks != comm.ranks) {
        source_fail(&builder->source, "line %u declares `%s` with other members; choose another name",
                    program_comm(program, known - 1)->line, program_show(program, comm.name));
    } else if (!known) {
        comm.members = g_array_copy(builder->numbers);
        comm.spans = read_spans(fields, comm.members);
        g_array_append_val(program->comms, comm);
        idmap_put(&builder->comms, comm.name, GUINT_TO_POINTER(program->comms->len));
    }
}

static uint32_t find_comm(Builder *builder, const Fields *fields) {
    const Program *program = builder->source.program;
    if (!fields_get(fields, F_COMM))
        return 0;
    Name name = fields_name(fields, F_COMM, NAME_WORLD);
    uint32_t known = GPOINTER_TO_UINT(idmap_get(&builder->comms, name));
    if (known)
        return known - 1;
    source_fail(
        &builder->source,
        "unknown communicator `%s`; declare it on an earlier line: {\"op\":\"comm\",\"comm\":\"%s\",\"ranks\":[...]}",
        program_show(program, name), program_show(program, name));
    return 0;
}

// For the op that is about to be added.
static void read_stack(const Fields *fields) {
    Program *program = fields->source->program;
    const cJSON *list = fields_get(fields, F_AT), *at = list ? list->child : NULL;
    if (!at || !at->next)
        return;
    g_autoptr(GString) lines = g_string_new(at->valuestring);
    while ((at = at->next))
        g_string_append(g_string_append_c(lines, '\n'), at->valuestring);
    Name stack = program_intern(program, lines->str);
    g_array_set_size(program->stacks, program->ops->len);
    g_array_append_val(program->stacks, stack);
}

static void add_op(Builder *builder, const Fields *fields, OpKind kind) {
    Source *source = &builder->source;
    Program *program = source->program;
    Op op = {.kind = kind, .line = source->line, .loop = builder->loop, .position = builder->position};
    op.comm = find_comm(builder, fields);
    op.ranks =
        fields_get(fields, F_RANK) ? read_rank_set(builder, fields, F_RANK) : program_comm(program, op.comm)->ranks;
    operands_read(fields, &op);
    if (op_is_nccl(kind) && !op.region_count && !op.has_bytes)
        source_fail(source, "%s has no size; give it its buffers, or `bytes`", OP_NAMES[kind]);
    if (kind == OP_CAPTURE_BEGIN && op.stream == NAME_DEFAULT)
        source_fail(source, "CUDA cannot capture on the `default` stream; name another in `stream`");
    if (program->ops->len == MAX_RECORDS)
        source_fail(source, "the trace has more than the limit of %s op lines; roll it up with `repeat`",
                    text_count(MAX_RECORDS).text);
    if (program->texts->len >= MAX_NAMES)
        source_fail(source, "the trace has more than the limit of %s names; reuse some", text_count(MAX_NAMES).text);
    if (program_loop(program, builder->loop)->runs) {
        operands_read_pace(fields);
        read_stack(fields);
        g_array_append_val(program->ops, op);
        builder->position++;
    }
}

static void open_loop(Builder *builder, const Fields *fields) {
    Program *program = builder->source.program;
    const Loop *outer = program_loop(program, builder->loop);
    Loop loop = {.parent = builder->loop,
                 .depth = outer->depth + 1,
                 .line = builder->source.line,
                 .first_op = program->ops->len,
                 .count = fields_whole(fields, F_COUNT, 0, MAX_UNROLLED_OPS, 0)};
    if (loop.depth > MAX_NESTING)
        source_fail(&builder->source, "repeats nest deeper than the limit of %d; merge some", MAX_NESTING);
    if (!g_uint64_checked_mul(&loop.runs, outer->runs, loop.count) || loop.runs > MAX_UNROLLED_OPS)
        source_fail(&builder->source, "the repeats unroll to more than the limit of %s ops; lower `count`",
                    text_count(MAX_UNROLLED_OPS).text);
    builder->loop = program->loops->len;
    g_array_append_val(program->loops, loop);
}

static void close_loop(Builder *builder) {
    const Program *program = builder->source.program;
    if (!builder->loop) {
        source_fail(&builder->source, "this `end` closes no `repeat`; remove it, or add the `repeat`");
        return;
    }
    Loop *loop = &g_array_index(program->loops, Loop, builder->loop);
    loop->end_op = program->ops->len;
    if (loop->end_op > loop->first_op) {
        loop->length = builder->position - program_op(program, loop->first_op)->position;
        builder->position += loop->length * (loop->count - 1);
    }
    builder->loop = loop->parent;
}

static int read_kind(Source *source, const cJSON *record) {
    const cJSON *kind = cJSON_GetObjectItemCaseSensitive(record, "op");
    Fields fields;
    fields.source = source;
    fields.present = FIELD(OP);
    fields.values[F_OP] = kind;
    if (!kind && cJSON_HasObjectItem(record, "skew"))
        source_fail(source, "a second header; keep one trace in each file");
    else if (!kind)
        source_fail(source, "the record has no `op`; add one, such as \"op\":\"kernel\"");

    return fields_choice(&fields, F_OP, OP_NAMES, OP_KIND_COUNT);
}

static void read_op(Builder *builder, const cJSON *record) {
    int kind = read_kind(&builder->source, record);
    if (kind < 0)
        return;
    Fields fields;
    fields_read(&fields, &builder->source, record, OP_NAMES[kind], GRAMMAR[kind].required,
                GRAMMAR[kind].optional | (kind == OP_REPEAT || kind == OP_END ? LABELS : ON_ANY_OP));
    if (builder->source.error)
        return;
    if (kind == OP_COMM)
        declare_comm(builder, &fields);
    else if (kind == OP_REPEAT)
        open_loop(builder, &fields);
    else if (kind == OP_END)
        close_loop(builder);
    else
        add_op(builder, &fields, (OpKind)kind);
}

bool builder_add(Builder *builder, const cJSON *record, uint32_t line, GError **error) {
    Source *source = &builder->source;
    source->line = line;
    if (!cJSON_IsObject(record))
        source_fail(source, "a trace is JSON Lines; make each line one object, in { and }");
    else if (!source->program->ranks)
        header_read(source, record);
    else
        read_op(builder, record);
    if (!source->error)
        return true;
    g_propagate_error(error, g_steal_pointer(&source->error));
    return false;
}

Program *builder_finish(Builder *builder, GError **error) {
    const Program *program = builder->source.program;
    if (!program->ranks)
        fail_at(error, program->file, 1, "the trace is empty; begin it with {\"skew\":1,\"ranks\":N}");
    else if (builder->loop)
        fail_at(error, program->file, program_loop(program, builder->loop)->line,
                "this `repeat` is never closed; add {\"op\":\"end\"} after its last line");
    else
        return g_steal_pointer(&builder->source.program);
    return NULL;
}
