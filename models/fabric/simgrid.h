// SimGrid behind a C interface: it shares links among flows, max-min fairly. A process can have one, once.
#pragma once

#include "models/fabric/max_min.h"

G_BEGIN_DECLS

// The size of its platform, and so of the largest problem that it takes.
enum { SIMGRID_FLOWS = 32, SIMGRID_LINKS = 128 };

typedef struct SimGrid SimGrid;

typedef struct {
    SimGrid *(*create)(void);
    // Sets the rate of each flow, in bytes a second. Returns false if the platform has no room for another route.
    bool (*share)(SimGrid *simgrid, const ShareProblem *problem, double *rates);
    void (*version)(int *major, int *minor, int *patch);
} SimGridCalls;

// The library links simgrid.cpp, where this cannot fail. The program has tools/cli/simgrid_loader.c in its place.
const SimGridCalls *simgrid_calls(GError **error);

G_END_DECLS
