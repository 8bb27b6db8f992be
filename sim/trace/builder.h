// Builds a Program from the records of a trace, and refuses those that break the format. Trace files and importers
// both come through here. What depends on the GPU count, or on the calls before, is judged by plan.h and the stepper.
#pragma once

#include "sim/base/json.h"
#include "sim/trace/program.h"

typedef struct Builder Builder;

// `file` is what messages call the trace.
Builder *builder_new(const char *file);
void builder_free(Builder *builder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Builder, builder_free)

// The first record is the header.
bool builder_add(Builder *builder, const cJSON *record, uint32_t line, GError **error);

// Hands over the program.
Program *builder_finish(Builder *builder, GError **error);
