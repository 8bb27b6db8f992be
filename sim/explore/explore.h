// The result of exploring a program's timings.
#pragma once

#include "sim/engine/run.h"

enum { MOST_FINDINGS_SEARCHED = 200 };

typedef enum {
    WITNESS_FOUND,
    WITNESS_UNSEEN,      // the two writes can overlap, but nothing reads what they leave
    WITNESS_UNREACHABLE, // the timing model keeps the ops in order
    WITNESS_NOT_SOUGHT,  // there are too many findings
} WitnessStatus;

typedef struct {
    WitnessStatus status;
    SkewDelays *delays; // if found
    Outcome outcome;    // of the run with them, focused on the finding
} Witness;

struct SkewExplore {
    SkewRun *run; // with no jitter
    double jitter;
    uint64_t seed, first_wrong_seed;
    uint32_t runs, wrong_runs;
    GArray *times;     // Picos, of the random runs, ascending
    GArray *witnesses; // Witness, for each of the check's findings
};

// Makes the random runs that `run`, `jitter`, `seed` and `runs` ask for, and counts and times them.
bool explore_at_random(SkewExplore *explore, GError **error);

// witness.c: searches for delays, on top of `given` (which may be NULL), that make one of the run's findings happen.
// `witness->outcome` must be fresh from outcome_init.
bool witness_search(const SkewRun *run, uint32_t finding, const SkewDelays *given, Witness *witness, GError **error);

// What a witness says it is for.
char *witness_note(const Reported *reported);

// The range in which the true share of wrong runs lies, with 95% confidence (Wilson's score interval).
void wrong_share_interval(uint32_t wrong, uint32_t runs, double *low, double *high);
