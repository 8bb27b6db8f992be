// Chooses who finds the rates of flows. SimGrid does for a few flows. Each flow that ends costs it a walk through all
// others, so crowds go to max_min.h, which the tests hold to SimGrid's answers.
#pragma once

#include "models/fabric/simgrid.h"
#include "sim/base/idmap.h"

// A zeroed Solver is ready.
typedef struct {
    const SimGridCalls *calls;
    GError *error;    // why SimGrid could not be loaded
    SimGrid *simgrid; // NULL until it is needed; it then lives until the process ends
    IdMap answers;    // a hash of a problem, to SimGrid's rates for it, since loops pose the same again and again
} Solver;

// `in_crowd` says that the problem is a part of many more flows.
void solver_solve(Solver *solver, const ShareProblem *problem, bool in_crowd, double *rates);
void solver_clear(Solver *solver);
