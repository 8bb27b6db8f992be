// The result of a run.
#pragma once

#include "sim/engine/engine.h"

struct SkewRun {
    SkewCheck *check;
    SkewSystem *system; // its own copy
    Topology topology;
    SkewSystem *anchor_system; // of a profile, or NULL
    Topology anchor;
    Delays *delays;
    Simulation simulation;
    bool critical_path, timeline; // what run_simulate is to keep, and other simulations need not
    Outcome outcome;
    GPtrArray *warnings; // char *: about the options
};

// skew_run in two halves. Between them, or after, a copy of `simulation` can be changed and simulated many times.
SkewRun *run_prepare(const SkewTrace *trace, const SkewSystem *system, const SkewRunOptions *options, GError **error);
bool run_simulate(SkewRun *run, GError **error);

// The share of the run's time that `us` is.
static inline double run_share(const SkewRun *run, double us) {
    return run->outcome.summary.time ? us / picos_to_us(run->outcome.summary.time) : 0;
}

bool outcome_is_wrong(const Outcome *outcome, const SkewCheck *check);
