// The first record of a trace.
#pragma once

#include "sim/trace/fields.h"

// Reads it into the source's program.
void header_read(Source *source, const cJSON *record);
