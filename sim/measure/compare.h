// A result of `skew hw` beside a simulation of the same trace: plain data, for the reports.
#pragma once

#include "sim/engine/run.h"
#include "sim/measure/measurement.h"

// One line's ops on one rank. The times are as in MeasuredOp.
typedef struct {
    const Op *op;
    const MeasuredOp *measured;
    double start_us, us;  // simulated; negative if the simulation did not get there
    const char *unjudged; // why the two cannot be set against each other, or NULL
} ComparedOp;

struct SkewComparison {
    const Measurement *measurement;
    SkewRun *run;       // with its timeline
    SkewDelays *delays; // the measurement's, stretched; or NULL
    const char *total_unjudged;
    GArray *ops; // ComparedOp, for those that take time: first the judged ones, by how much time they are out in all
    uint32_t judged;
    double op_error;          // the mean of the judged ones' relative errors, as a fraction
    GPtrArray *disagreements; // char *: what went wrong on the hardware that the check did not predict
};

// Simulated against measured, as a signed fraction.
static inline double relative_error(double simulated_us, double measured_us) {
    const double finest_us = 0.001;
    return (simulated_us - measured_us) / MAX(measured_us, finest_us);
}

// outcomes.c: fills `disagreements`.
void find_disagreements(SkewComparison *comparison);
