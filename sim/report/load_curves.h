// The load on links over time, as step curves. Each transfer counts at its mean rate.
#pragma once

#include "sim/report/timeline_view.h"

// From `time` until the next step.
typedef struct {
    Picos time;
    double bytes_per_s;
} LoadStep;

typedef struct {
    uint32_t link;   // of a curve for a whole kind, one of them
    double capacity; // in bytes a second, of the links in it that carry anything
    GArray *steps;   // LoadStep; the last is 0
} LoadCurve;

// A curve (LoadCurve) for each link, or each kind, in the nodes of the GPUs drawn and the spine. Where they would have
// more than about `most_steps` together, short steps are averaged, which keeps the bytes under each curve.
GArray *load_curves(const TimelineView *view, bool by_kind, uint32_t most_steps);
