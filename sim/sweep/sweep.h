// The result of a sweep of runs.
#pragma once

#include "sim/sweep/point.h"
#include "sim/trace/program.h"

// Where, along one axis and with the others held, runs turn from right to wrong.
typedef struct {
    uint32_t axis;
    size_t point;        // the grid's wrong point beside it
    double right, wrong; // the closest values known to be so
    double step;         // on an axis of whole numbers, probes lie this far apart
    bool settled;
} Threshold;

struct SkewSweep {
    Grid grid;
    SweepPoint *points;    // by number
    GArray *thresholds;    // Threshold
    GArray *contests;      // size_t: for each choice among layouts, the fastest point that fits, or else the first
    Program *program;      // with no ops: the name, and what any point assumes
    GPtrArray *warnings;   // char *: those that every point gave
    GStringChunk *strings; // of the points
    char *out;
    char **settings;            // as it was given them, for reports
    SkewRunOptions run_options; // the same; `delays` may be gone
};

static inline bool point_ran(const SweepPoint *point) {
    return point->done && !point->error && !point->out_of_memory;
}

// As skew_sweep, for the recordings of a program. A `vary` key may be a {name} in its command.
SkewSweep *sweep_program(const SweptProgram *program, const SkewSweepOptions *options, GError **error);

// The share of its random runs that went wrong: 0 for a clean point, which needs none, and NAN if it is not known.
double point_wrong_share(const SweepPoint *point);

// conclude.c: sets what compares the points, and gathers what they share.
void sweep_conclude(SkewSweep *sweep, const char *path);

// threshold.c: finds the thresholds between the grid's points.
void thresholds_find(SkewSweep *sweep);
// The probe that would narrow the threshold most; false if it is settled.
bool threshold_probe(Threshold *threshold, const Axis *axis, double *value);
void threshold_learn(Threshold *threshold, const Axis *axis, double value, const SweepPoint *probe);
