// Chakra execution traces: one file a rank.
#pragma once

#include "sim/skew.h"
#include "sim/trace/emitter.h"

// Whether the path is such a file, a folder of them, or the prefix that their names share.
bool chakra_detect(const char *path);
bool chakra_import(const char *path, const SkewInputOptions *options, Emitter *emitter, GError **error);
