// A script's memory on the machine, and what one run of it leaves there.
#pragma once

#include "tools/hw/run/driver.h"

typedef struct {
    const Script *script;
    Driver *driver;
    bool is_virtual; // nothing runs, so nothing is waited for

    Tables host;
    Tables *tables;   // by device
    char **addresses; // by allocation; NULL until it is made
    bool *returned;   // by allocation: a call has freed it
    GArray *fixtures; // the memory that the tables take
    GArray *fifos;    // and that of the ring's FIFOs

    // A run's threads count here, and the watchdog reads it.
    uint32_t *counters;
    uint64_t *call_ns; // by piece: how long its own call took
    uint64_t began, calls_ended;

    int64_t *clock_offsets; // by device: the host's clock minus its own
    uint64_t gap_ns;        // between two jobs in a stream
} Stage;

// It takes no memory of the machine yet.
Stage *stage_new(const Script *script, Driver *driver);
// Only when nothing is in flight.
void stage_free(Stage *stage);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Stage, stage_free)

// Once, before the first run.
bool stage_build(Stage *stage, GError **error);
// Allocates the buffers that exist from the start, and clears what the last run noted.
bool stage_reset(Stage *stage, uint32_t stretch, GError **error);
// Gives back what a run allocated and did not free.
void stage_tidy(Stage *stage);

// The bytes of a touch, which may be no buffer's.
Area stage_area(const Stage *stage, const Touch *touch);

static inline const volatile Times *stage_times(const Stage *stage, uint32_t job, const Act *act) {
    return &stage->host.times[JOB(stage->script, job)->first_turn + act->turn];
}

// perform.c

typedef enum {
    PLAYED,
    PLAY_HUNG,
    PLAY_REFUSED,  // a call of the trace failed, and the error has its line
    PLAY_FAILED,   // a device or a thread failed, at no known op
    PLAY_UNSTAGED, // setting up failed
} Played;

// One run, under a watchdog that gives up after `timeout_s` with nothing done. Any end but PLAYED may leave threads
// and devices stuck: the stage can then be read, and must never be freed.
Played stage_play(Stage *stage, uint32_t stretch, double timeout_s, GError **error);

// declare.c: tells `skew record`, if it is there, what CUDA's calls do not show.

void declare_thread(const Stage *stage, uint32_t thread);
void declare_buffer(const Stage *stage, uint32_t index);
// Just before a thread's call. It first lets the calls of earlier lines be made, since the order of a recording's lines
// says which of two racing ops was meant to come first.
void declare_in_turn(const Stage *stage, uint32_t thread, const ScriptCall *call);

// judge.c

// Adds what the run saw go wrong to the result's incidents, and returns whether anything did.
bool judge_data(const Stage *stage, Measurement *result);
// Adds the ops that had begun and not ended.
void judge_stuck(const Stage *stage, Measurement *result);

// times.c

typedef struct Stopwatch Stopwatch;
Stopwatch *stopwatch_new(void);
void stopwatch_add_run(Stopwatch *stopwatch, const Stage *stage, Measurement *result);
// Gives the result its medians, and frees the stopwatch.
void stopwatch_finish(Stopwatch *stopwatch, Measurement *result);
