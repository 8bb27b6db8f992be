// What a draft does at one GPU count, in terms of the original's lines, so that drafts can be compared.
#pragma once

#include "sim/fix/draft.h"

typedef struct {
    bool runs; // it has no deadlock, mismatch or capture fault; otherwise only `verdict` is set
    SkewVerdict verdict;
    uint64_t digest;  // of what every read sees in reference order, and of what the buffers hold in the end
    uint32_t drained; // the GPUs whose accesses all end before the last host thread does
    uint32_t unsafe_frees;
    GPtrArray *conflicts; // Conflict *
    GHashTable *index;    // the same, as a set
} DraftAnalysis;

// Fails where the draft is no valid trace at that count.
DraftAnalysis *analyse_draft(const Draft *draft, uint32_t gpus, GError **error);
void analysis_free(DraftAnalysis *analysis);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(DraftAnalysis, analysis_free)
