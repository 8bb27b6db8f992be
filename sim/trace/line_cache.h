// Knows the lines of a trace file that come again, so that they are parsed once. Each step of a recording is nearly
// the same text as the step before. A line is kept from the second time that it comes, so other files cost little.
#pragma once

#include "sim/trace/emitter.h"

typedef struct LineCache LineCache;

LineCache *line_cache_new(Emitter *emitter);
void line_cache_free(LineCache *cache);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LineCache, line_cache_free)

bool line_cache_knows(LineCache *cache, const char *text);
// Emits the ops of the text that it has just known, as those of `line`. Returns whether all is well so far.
bool line_cache_emit(LineCache *cache, uint32_t line);
// Call this once the emitter has taken a line that the cache did not know.
void line_cache_learn(LineCache *cache, const char *text);
