// Turns the logs of a recording (log.h) into one trace.
#pragma once

#include "sim/trace/emitter.h"

// See placement.h. Zeroed, it takes every log as it is.
typedef struct {
    const GArray *logs; // uint32_t: the numbers of the only logs to take, which are those of `rank` in a virtual world
    uint32_t rank;
    const GArray *first_gpus; // int, by log
} Placement;

typedef struct {
    const char *title;
    const char *gap; // why the run is known to be cut short, or NULL
    char **command;  // that was recorded, or NULL
    char **flags;    // of `skew record`, with which to record it again; or NULL
    Placement placement;
} MergeOptions;

typedef struct {
    uint32_t processes, ranks;
    uint64_t ops;
    uint64_t exact, guessed, unknown; // kernels, by what is known of their accesses
    GPtrArray *gaps;                  // why the trace is incomplete
    GPtrArray *assumptions;
    char *who_ran; // a sentence, for a virtual world; or NULL
} MergeSummary;

// With no process, nothing is written.
bool merge_logs(const char *folder, const MergeOptions *options, Emitter *emitter, MergeSummary *summary,
                GError **error);
void merge_write_header(const MergeOptions *options, const MergeSummary *summary, Emitter *emitter);
void merge_summary_clear(MergeSummary *summary);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(MergeSummary, merge_summary_clear)
