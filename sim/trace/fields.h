// The fields of one JSON object of a trace: which it may have, and their values by type.
//
// Errors are sticky. After the first, every getter returns its default, so a caller reads all that it needs and
// then looks at `Source.error` once.
#pragma once

#include "sim/base/json.h"
#include "sim/trace/program.h"

// In order of how often they occur, since a name is looked up from the front.
typedef enum {
    F_OP,
    F_NAME,
    F_STREAM,
    F_US,
    F_READS,
    F_WRITES,
    F_RANK,
    F_CALL_US,
    F_RESIDUAL_US,
    F_EVENT,
    F_BUF,
    F_OFFSET,
    F_BYTES,
    F_AT,
    F_SRC,
    F_DST,
    F_THREAD,
    F_GPU,
    F_FLOPS,
    F_MEM_BYTES,
    F_DTYPE,
    F_COMM,
    F_PEER,
    F_COUNT,
    F_STRIDE,
    F_GUESSED,
    F_POSSIBLE,
    F_SMS,
    F_ATOMICS,
    F_EARLY_READS,
    F_OF,
    F_SPACE,
    F_SYNC,
    F_FROM,
    F_FLAG,
    F_ROOT,
    F_TAG,
    F_GRAPH,
    F_BLOCKING,
    F_VALUE,
    F_CMP,
    F_PRIORITY,
    F_RANKS,
    F_FIXED_RANKS,
    F_SKEW,
    F_COMPLETE,
    F_ASSUMES,
    F_TOKENS,
    F_MODEL_FLOPS,
    F_HBM_BYTES,
    F_WAIT_US,
    F_TAIL_US,
    F_INFERRED,
    F_DIRECTION,
    F_SPANS,
    F_WARNINGS,
    F_RECORDED,
    F_SYSTEM,
    F_GPU_SPAN_US,
    F_GAP_US,
    F_KERNELS,
    F_MEMCPYS,
    F_MEMSETS,
    F_STRAGGLER,
    FIELD_COUNT
} Field;

__extension__ typedef unsigned __int128 FieldSet;
#define FIELD(name) ((FieldSet)1 << F_##name)

// Of a set that is not empty.
static inline Field field_set_first(FieldSet set) {
    return (Field)((uint64_t)set ? __builtin_ctzll((uint64_t)set) : 64 + __builtin_ctzll((uint64_t)(set >> 64)));
}

extern const char *const FIELD_NAMES[FIELD_COUNT];

// The record being read.
typedef struct {
    Program *program;
    uint32_t line;
    GError *error;
} Source;

typedef struct {
    Source *source;
    FieldSet present;
    const cJSON *values[FIELD_COUNT]; // set only where `present`
} Fields;

void source_fail(Source *source, const char *format, ...) G_GNUC_PRINTF(2, 3);

// Sorts the members of `object`, which messages call `what`. Members that start with `x_` are the user's own.
void fields_read(Fields *fields, Source *source, const cJSON *object, const char *what, FieldSet required,
                 FieldSet optional);

static inline const cJSON *fields_get(const Fields *fields, Field field) {
    return fields->present >> field & 1 && !fields->source->error ? fields->values[field] : NULL;
}

// Fails, saying that `value` of `field` is not what is `wanted`.
void fields_reject(const Fields *fields, Field field, const cJSON *value, const char *wanted);

bool fields_flag(const Fields *fields, Field field, bool otherwise);
double fields_number(const Fields *fields, Field field, double most);
double fields_signed_number(const Fields *fields, Field field, double most);
uint64_t fields_whole(const Fields *fields, Field field, uint64_t least, uint64_t most, uint64_t otherwise);
int64_t fields_signed(const Fields *fields, Field field, int64_t most);
Name fields_name(const Fields *fields, Field field, Name otherwise);
Peer fields_peer(const Fields *fields, Field field);
// The index of the value among `choices`, or -1 where the field is absent.
int fields_choice(const Fields *fields, Field field, const char *const *choices, size_t count);
uint8_t fields_dtype(const Fields *fields);
// Replaces the contents of `numbers` (uint32_t) with a rank, or a list of them.
void fields_ranks(const Fields *fields, Field field, GArray *numbers);
// A string, or the first of a list of strings; NULL for none.
const cJSON *fields_first_string(const Fields *fields, Field field);
