// The recordings of a sweep of a program: one for each GPU count, node size and filling of the command's {names}. They
// are made by `skew record --world`, and kept in a store (store.h), so that all workers and tasks share each.
#pragma once

#include "sim/sweep/grid.h"

typedef struct {
    char **command;
    const char *recorder; // the path of the `skew` program
    const char *folder;   // for the recordings
} SweptProgram;

typedef struct {
    const SweptProgram *program;
    GPtrArray *flags; // char *: those of `skew record` that all recordings share
    char *sweep_id;   // a failure is remembered for this sweep alone
} Recordings;

void recordings_init(Recordings *recordings, const SweptProgram *program, const SkewSweepOptions *options,
                     const Grid *grid);
void recordings_clear(Recordings *recordings);

// The path of the recording, which is made unless the folder has it and none of the program's files has changed since.
// `build` tells this build of skew from others, or is NULL. If the program ran out of GPU memory, the result is NULL
// with no error. `values` has the text for each {name}.
char *recordings_fetch(const Recordings *recordings, const char *build, GHashTable *values, uint32_t gpus,
                       uint32_t node_gpus, GError **error);
