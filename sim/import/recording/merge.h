// Turns the logs of a recording (log.h) into one trace.
#pragma once

#include "sim/trace/emitter.h"

typedef struct {
    const char *title;
    const char *gap; // why the run is known to be cut short, or NULL
    char **command;  // that was recorded, or NULL
} MergeOptions;

typedef struct {
    uint32_t processes, ranks;
    uint64_t ops;
    uint64_t exact, guessed, unknown; // kernels, by what is known of their accesses
    GPtrArray *gaps;                  // why the trace is incomplete
} MergeSummary;

// With no process, nothing is written.
bool merge_logs(const char *folder, const MergeOptions *options, Emitter *emitter, MergeSummary *summary,
                GError **error);
void merge_summary_clear(MergeSummary *summary);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MergeSummary, merge_summary_clear)
