// Turns what XLA's GPU compiler writes with --xla_dump_to into a trace.
#pragma once

#include "sim/skew.h"
#include "sim/trace/emitter.h"

// Whether `path` is a folder, or a file, of an XLA dump.
bool xla_detect(const char *path);

bool xla_import(const char *path, const SkewInputOptions *options, Emitter *emitter, GError **error);
