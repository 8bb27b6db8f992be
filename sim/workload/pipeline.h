// One stage's order of work in a 1F1B pipeline, plain or interleaved, as runs of equal ticks.
//
// A tick has two halves: a forward pass and an exchange, then a backward pass and an exchange. An exchange is one NCCL
// group. Every send and its recv stand in exchanges at the same place of one order over all stages, so the pipeline
// cannot deadlock, even where each send blocks.
#pragma once

#include "sim/workload/layout.h"
#include "sim/workload/passes.h"

// All are words, so that ticks compare as bytes.
typedef struct {
    uint32_t runs, chunk;
    uint32_t outermost; // it is the chunk's first forward pass, or its last backward pass
    uint32_t waits;     // before the pass, for the latest exchange of the half `waits_for`
    uint32_t waits_for;
    uint32_t sends;                // the pass's result
    uint32_t receives[DIRECTIONS]; // for the next pass in each direction
} PipelineSlot;

typedef struct {
    PipelineSlot halves[DIRECTIONS];
    uint32_t count;
} Ticks;

typedef struct {
    GArray *runs;      // Ticks
    double most_saved; // the bytes that wait for their backward pass at one time, over all microbatches
} Pipeline;

// `outermost` is only marked in the directions that `marks` has. `saved` has the bytes that a pass of each chunk keeps.
Pipeline pipeline_new(const Layout3d *layout, uint32_t stage, const bool marks[DIRECTIONS], const double *saved);
void pipeline_clear(Pipeline *schedule);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Pipeline, pipeline_clear)

// How many times the runs from `first` repeat, and in `length` how many runs make one round. It may be one run, once.
uint32_t pipeline_rounds(const Pipeline *schedule, uint32_t first, uint32_t *length);
