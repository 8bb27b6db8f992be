// The checker's brute-force twin: a second reading of the trace format that shares no code with the library.
//
// It unrolls a trace, builds the whole graph of calls, starts and ends, closes it, and compares accesses byte by byte,
// under every interleaving of the value ops. It takes valid traces only, with buffers of at most 64 bytes.
#pragma once

#include "sim/skew.h"

// The rules of order. A twin can be made to forget one, to show that the comparison then fails.
typedef enum {
    RULE_NONE,
    RULE_THREAD,
    RULE_CALL,
    RULE_STREAM,
    RULE_DEFAULT_AFTER_BLOCKING,
    RULE_BLOCKING_AFTER_DEFAULT,
    RULE_EARLY_READS,
    RULE_EVENT,
    RULE_EVENT_SYNC,
    RULE_FROM,
    RULE_STREAM_SYNC,
    RULE_DEVICE_SYNC,
    RULE_COPY_WAITS,
    RULE_STAGING_WAITS,
    RULE_FREE_IN_STREAM,
    RULE_FREE_BLOCKS,
    RULE_RECORD_STREAM,
    RULE_BARRIER,
    RULE_NOTIFY,
    RULE_SIGNAL,
    RULE_VALUE,
    RULE_COLLECTIVE,
    RULE_BROADCAST,
    RULE_REDUCE,
    RULE_MESSAGE,
    RULE_NCCL_BLOCKS,
    RULE_COMMUNICATOR,
    RULE_GROUP_END,
    RULE_GRAPH_START,
    RULE_GRAPH_END,
    RULE_RELAUNCH,
    RULE_COUNT
} TwinRule;

typedef struct {
    bool complete, has_values;
    bool gave_up; // there were too many interleavings, and nothing below holds
    bool capture, mismatch, deadlock;
    bool guess_matters; // a race would appear if a guessed region reached further
    // Sets of strings.
    GHashTable *instances;  // every true finding, as twin_instance spells it
    GHashTable *buffers;    // "KIND BUFFER", for each of those
    GHashTable *neighbours; // the races of a write with what is just before or after it, as twin_lines spells them
} Twin;

Twin *twin_new(const char *trace, TwinRule forgotten);
void twin_free(Twin *twin);

char *twin_instance(const SkewFinding *finding);
char *twin_lines(const char *buffer, uint32_t line, uint32_t other_line);

SkewVerdict twin_verdict(const Twin *twin);
// How the check breaks what the format promises, or NULL if it does not.
char *twin_objection(const Twin *twin, const SkewCheck *check);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(Twin, twin_free)
