// The faults and warnings that stepping a program brings up. One finding stands for all ranks and iterations of the
// same two lines.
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

typedef struct {
    FindingKind kind;
    Name buffer;
    bool guessed;       // it rests on a guessed extent
    Site first, second; // of its first instance; `op` is NULL where there is none
    Hazard hazard;
    uint64_t bytes;       // the buffer's size
    Name views[2];        // what a race's two ops call it
    uint64_t from, to;    // the extent that a race's two ops share
    bool one_group;       // a race's two ops end together, in one NCCL group
    bool needs_absence;   // it rests on an op that is absent, which an incomplete trace cannot show
    bool sure;            // some instance is beyond the clocks' doubt
    uint64_t doubts;      // how many instances are not
    uint8_t *ranks;       // a bit for each rank on which it is sure
    GArray *schedule;     // Ordering, or NULL: how flag ops must depart from the reference order for it to happen
    const char *accepted; // the reason of the suppression that accepts it, or NULL
    bool has_margin;
    double margin_us; // in a run: the least, over instances, of the later access's start minus the earlier one's end
    GString *message; // a headline, and then indented lines
} Finding;

typedef struct {
    const Program *program;
    uint32_t ranks;
    GPtrArray *all; // Finding *, in the order found
    GHashTable *index;
    GArray *schedule; // that of the interleaving being stepped, or NULL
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

// Adds a finding with this headline, or returns NULL if its kind and lines have one. `second` may be NULL.
Finding *findings_note(Findings *findings, FindingKind kind, const Site *first, const Site *second, const char *format,
                       ...) G_GNUC_PRINTF(5, 6);

// Whether it is a fault of the program, and not a warning, nor a fault that rests on what is guessed or missing.
bool finding_is_firm(const Findings *findings, const Finding *finding);

// The first of capture, mismatch and deadlock that has been found, or else FINDING_RACE. Only firm findings count,
// unless `any`.
FindingKind findings_gravest(const Findings *findings, bool any);

// A message's lines. The cells of a row are separated by tabs, and `finding_align` lines them up.
void finding_line(Finding *finding, const char *format, ...) G_GNUC_PRINTF(2, 3);
// A row for an op: `role`, its place, its name, its stream or thread (with its rank, if `whose`), and its source.
void finding_row(Finding *finding, const Program *program, const char *role, const Site *site, bool whose);
void finding_align(Finding *finding);

// Appends "stream comm" or "thread main", and "of rank 3" if `whose`.
void site_append_lane(GString *out, const Program *program, const Site *site, bool whose);
// Appends "gemm (line 7, rank 3, iteration 2)".
void site_append_op(GString *out, const Program *program, const Site *site);
