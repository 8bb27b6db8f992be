// The result of a check.
#pragma once

#include "sim/report/finding/text.h"
#include "sim/skew.h"
#include "sim/trace/plan.h"

typedef struct {
    SkewFinding shown; // what the public interface gives
    Finding *finding;
    const FindingText *text;
} Reported;

// The ops that may be stepped again for other interleavings of flags, and other orders of threads.
enum { INTERLEAVING_BUDGET = 10000000 };

// Up to this many ranks, exact clocks are cheap, and settle every doubt.
enum { FEW_RANKS = 64 };

struct SkewCheck {
    Plan *plan;
    struct Fold *fold; // or NULL: the plan with one rank of each class of alike ranks
    // Where the program with its steps rolled up (roll.h) gives nothing to report: the check of that, which then has
    // the fold. Otherwise NULL.
    SkewCheck *rolled;
    Program *rolled_program; // which the plan of `rolled` only borrows
    Findings *all;
    bool found_in_fold;     // those hold for all ranks that are alike and make the calls of the same lines
    uint8_t *exact_homes;   // what the clocks needed (see clock.h), for whoever steps the program again; may be NULL
    bool interleaves;       // flag ops can go in orders that matter, so data can vary with no race
    uint64_t budget, spent; // on interleavings
    SkewVerdict verdict;
    GArray *findings, *warnings; // Reported, by line
    GArray *accepted;            // the same, or NULL if there is no known race, and no suppressions were applied
    GPtrArray *texts;            // owns the FindingText of each
    bool leaves_doubts;          // it never steps again to settle one
    const uint8_t *thorough;     // see Detector
};

// skew_check with another budget, for a caller that needs only `verdict` and `all`, and no messages. `fast_pass` saves
// time where there is likely nothing to report, and changes no result.
SkewCheck *check_briefly(const SkewTrace *trace, uint32_t gpus, uint64_t budget, bool fast_pass, GError **error);

// skew_check, with no fold, and with every iteration of every loop stepped.
SkewCheck *check_every_rank(const SkewTrace *trace, uint32_t gpus, GError **error);

// Drops `rolled`, and folds the program as it stands, for simulations that tell its steps apart.
void check_unroll(SkewCheck *check);

// A check reports enough pairs of ops that repairing those repairs all, and so one race can stand in for others. This
// does the check again, and on `buffers` (by Name) lets none do so.
bool check_thoroughly(SkewCheck *check, const uint8_t *buffers, GError **error);
// Moves the findings that have been marked as `accepted` aside, and gives the verdict on the rest.
void check_set_aside_accepted(SkewCheck *check);
