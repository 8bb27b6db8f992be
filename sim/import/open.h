// What the library needs of an input, beyond skew_trace_open.
#pragma once

#include "sim/skew.h"

// skew_trace_open, which also writes to `copy` what skew_import would: all that the trace was made from.
SkewTrace *trace_open_copying(const char *path, const SkewInputOptions *options, FILE *copy, GError **error);
