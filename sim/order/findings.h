// The faults and warnings that stepping a program brings up. One finding stands for all ranks and iterations of the
// same two lines. A finding is data, and sim/report/finding puts it into words.
#pragma once

#include "sim/order/site.h"

typedef enum {
    // A program with one of these has no defined result. Each hides those below it.
    FINDING_CAPTURE,
    FINDING_MISMATCH,
    FINDING_DEADLOCK,

    FINDING_RACE,
    FINDING_USE_AFTER_FREE,
    FINDING_USE_BEFORE_ALLOC,

    WARNING_COMM_ORDER,
    WARNING_UNGROUPED_NCCL,
    WARNING_AMBIGUOUS_RECORD,
    WARNING_NEVER_RECORDED,
    WARNING_OVERLAP,
    WARNING_COPY_SIZES,
    WARNING_DEFAULT_IN_CAPTURE,
    WARNING_INCOMPLETE,
    WARNING_UNEXPLORED,
    WARNING_UNSAFE_FREE,
    WARNING_THREAD_ORDER,
    FINDING_KIND_COUNT
} FindingKind;

static inline bool kind_is_fault(FindingKind kind) {
    return kind <= FINDING_USE_BEFORE_ALLOC;
}

// A race or a lifetime fault.
static inline bool kind_is_about_data(FindingKind kind) {
    return kind >= FINDING_RACE && kind_is_fault(kind);
}

extern const char *const FINDING_NAMES[FINDING_KIND_COUNT];

typedef enum { HAZARD_RAW, HAZARD_WAR, HAZARD_WAW, HAZARD_NONE } Hazard;

// Why a finding arises. The comments say which of its members a reason sets, besides `first` and `second`.
typedef enum {
    // Races and lifetime faults. The checker sets these as it reports them, together with `missing`.
    REASON_MISSING_EDGE,
    REASON_EARLY_READ, // a dependent launch reads what the kernel before it writes
    REASON_ONE_GROUP,
    REASON_FREED_FIRST,

    REASON_UNJOINED_CAPTURE, // `missing`
    REASON_GROUP_CROSSES_CAPTURE,
    REASON_WAIT_CROSSES_CAPTURE,
    REASON_PEER_WAIT_IN_CAPTURE,
    REASON_SYNC_ON_CAPTURED_EVENT,
    REASON_SYNC_ON_CAPTURING_STREAM,
    REASON_SYNC_ON_CAPTURING_GPU,
    REASON_CALL_BREAKS_CAPTURE,
    REASON_DEFAULT_IN_CAPTURE, // `ops`: the one on the default stream

    REASON_PARTNERS_DIFFER,  // `ops`, `partners`
    REASON_PARTNER_ABSENT,   // the same, and `absent`
    REASON_WAIT_CYCLE,       // `ops`, each waiting for the next
    REASON_FLAG_OVERWRITTEN, // `ops`: the latest writes; `flag_value`
    REASON_FLAG_NEVER_SET,   // likewise

    REASON_COMM_ORDER, // `ops`: the call that comes first on the other GPU
    REASON_UNGROUPED_NCCL,
    REASON_AMBIGUOUS_RECORD,
    REASON_NEVER_RECORDED,
    REASON_OVERLAP,     // `views`: the buffer
    REASON_COPY_SIZES,  // `copy_bytes`
    REASON_UNSAFE_FREE, // the use, and the free; `ops`: the allocation, and its first use; `views`, `bytes`: the block
    REASON_THREADS_SHARE_COMM, // `ops`: the NCCL op of the second call
    REASON_INCOMPLETE,
    REASON_NO_OPS,
    REASON_THREAD_ORDERS_LEFT, // two calls that can go either way; `search`
    REASON_OVER_BUDGET,        // `search`
    REASON_MIXED_BLOCKING,     // NCCL's one-way ops were tried all blocking and none blocking, but not mixed
    REASON_COUNT
} Reason;

// `after` is to wait for `before`.
typedef struct {
    Site before, after;
} MissingEdge;

typedef enum { WAIT_FOR_PARTNER, WAIT_FOR_EVENT, WAIT_IN_QUEUE, WAIT_FOR_HOST, WAIT_KINDS } WaitKind;

// An op that has a part in a finding.
typedef struct {
    Site site;
    WaitKind wait;  // in a cycle: how it waits for the next
    GArray *gpus;   // uint32_t, ascending: the partners that make this same call; or NULL
    uint64_t bytes; // of that call
    uint32_t root;  // of that call, or NO_RANK
} FindingOp;

typedef enum {
    DIFFERS_IN_NOTHING,
    DIFFERS_IN_OP,
    DIFFERS_IN_SIZE,
    DIFFERS_IN_DTYPE,
    DIFFERS_IN_ROOT,
    DIFFERS_IN_TAG,
    DIFFERS_IN_REDUCTION
} Difference;

// The collective, barrier, message, notify or signal whose partners are at fault.
typedef struct {
    uint64_t number;     // among those of its communicator or flag, from 0
    uint64_t most_calls; // that any partner has made
    uint32_t from, to;   // where there are two partners
    Difference difference;
} Partners;

typedef struct {
    FindingKind kind;
    Reason reason;
    Name buffer;
    bool guessed;       // it rests on a guessed extent
    Site first, second; // of its first instance; `op` is NULL where there is none
    Hazard hazard;
    uint64_t bytes;     // the buffer's size
    Name views[2];      // what a race's two ops call it
    uint64_t from, to;  // the extent that a race's two ops share
    bool one_group;     // a race's two ops end together, in one NCCL group
    bool needs_absence; // it rests on an op that is absent, which an incomplete trace cannot show
    bool sure;          // some instance is beyond the clocks' doubt
    uint64_t doubts;    // how many instances are not
    uint8_t *ranks;     // a bit for each rank on which it is sure
    GArray *schedule;   // Ordering, or NULL: how flag ops, or the calls of threads, must change places for it to happen
    const char *accepted; // the reason of the suppression that accepts it, or NULL
    bool has_margin;
    double margin_us; // in a run: the least, over instances, of the later access's start minus the earlier one's end
    MissingEdge missing;
    GArray *ops;    // FindingOp, or NULL
    GArray *absent; // uint32_t, ascending: the partners that never come; or NULL
    union {
        Partners partners;
        int64_t flag_value;
        uint64_t copy_bytes[2]; // of `src` and `dst`
        struct {
            uint64_t interleavings, budget;
        } search;
    };
} Finding;

typedef struct {
    const Program *program;
    uint32_t ranks;
    GPtrArray *all; // Finding *, in the order found
    GHashTable *index;
    GArray *schedule;   // that of the interleaving being stepped, or NULL
    uint64_t instances; // of races and lifetime faults, sure or not
} Findings;

Findings *findings_new(const Program *program, uint32_t ranks);
void findings_free(Findings *findings);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Findings, findings_free)

// The finding with the kind, the two lines, the buffer and the `guessed` of `like`, or NULL.
Finding *findings_find(const Findings *findings, const Finding *like);
// The same, but it adds a copy of `like` if there is none.
Finding *findings_add(Findings *findings, const Finding *like);

// Makes `finding` show another instance, of the interleaving being stepped.
void findings_replace(Findings *findings, Finding *finding, const Finding *instance);

// Adds a finding that is not about data, or returns NULL if its kind and lines have one. The sites may be NULL.
Finding *findings_note(Findings *findings, FindingKind kind, Reason reason, const Site *first, const Site *second);
// Takes the op's `gpus`.
void finding_add_op(Finding *finding, FindingOp op);

// Whether it is a fault of the program, and not a warning, nor a fault that rests on what is guessed or missing.
bool finding_is_firm(const Findings *findings, const Finding *finding);

// The first of capture, mismatch and deadlock that has been found, or else FINDING_RACE. Only firm findings count,
// unless `any`.
FindingKind findings_gravest(const Findings *findings, bool any);
