// The one way into a Program. It takes the records of a trace, the header first, and refuses those that break the
// format. It can also write them out as a trace file, so an input and its imported trace cannot differ: the n-th record
// is line n in both. What depends on the GPU count, or on the calls before, is judged by plan.h and the stepper.
//
// Errors are sticky. After the first nothing more is built, so a producer can emit many records and look once.
#pragma once

#include "sim/base/json.h"
#include "sim/trace/record.h"

typedef struct Emitter Emitter;

// `file` is what messages call the trace. Each record is also written to `copy`, unless that is NULL.
Emitter *emitter_new(const char *file, FILE *copy, SkewProgress progress);
// For a program that is `base` with other ops. It has the header and the communicators of `base` already, and shares
// its names, so `base` must outlive it.
Emitter *emitter_new_variant(Program *base);
void emitter_free(Emitter *emitter);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Emitter, emitter_free)

// These return whether all is well so far.
bool emit_header(Emitter *emitter, const HeaderRecord *header);
bool emit_op(Emitter *emitter, const OpRecord *record);
// Takes a header or an op that a file has on `line`. It is not written to the copy.
bool emit_json(Emitter *emitter, const cJSON *json, uint32_t line);
// For a `line` of a file with the text of an earlier one, which gave `count` ops from the index `first` on.
bool emit_same_ops(Emitter *emitter, uint32_t first, uint32_t count, uint32_t line);
uint32_t emitter_op_count(const Emitter *emitter);
// Takes an op of the base of a variant, as the next line.
bool emit_again(Emitter *emitter, const Op *op);

// Fails at the latest line, unless something has failed already. It returns false.
bool emitter_refuse(Emitter *emitter, const char *format, ...) G_GNUC_PRINTF(2, 3);

// Hands over the program, or the first error.
Program *emitter_finish(Emitter *emitter, GError **error);
