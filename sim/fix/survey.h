// What a draft does at one GPU count, in terms of the original's lines, so that drafts can be compared.
#pragma once

#include "sim/fix/draft.h"

typedef struct {
    bool runs; // it has no deadlock, mismatch or capture fault; otherwise only `verdict` is set
    SkewVerdict verdict;
    uint64_t digest;      // of what every read sees in reference order, and of what the buffers hold in the end
    uint32_t drained;     // the GPUs whose accesses all end before the last host thread does
    GPtrArray *conflicts; // Conflict *
    GHashTable *index;    // the same, as a set
} Survey;

// Fails where the draft is no valid trace at that count.
Survey *survey_take(const Draft *draft, uint32_t gpus, GError **error);
void survey_free(Survey *survey);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Survey, survey_free)
