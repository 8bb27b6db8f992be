// Small PyTorch profiles for tests. Times are microseconds, and JSON is written with ' for ".
#pragma once

#include "tests/support/support.h"

typedef struct {
    GString *events;
    uint32_t correlation;
    double shift; // added to every time
    int thread, device;
} Sketch;

Sketch sketch_begin(double shift);
// These return the call's correlation.
uint32_t sketch_call(Sketch *sketch, const char *name, double start, double length);
// A launch that returns at `launched`, and its kernel. `more` is further arguments, each after a comma.
uint32_t sketch_kernel(Sketch *sketch, const char *name, int stream, double launched, double start, double length,
                       const char *more);
uint32_t sketch_all_reduce(Sketch *sketch, double launched, double start, double length, int floats, int ranks);
// An op of the latest call.
void sketch_op(Sketch *sketch, const char *category, const char *name, int stream, double start, double length,
               const char *more);
// Any other event of the host.
void sketch_event(Sketch *sketch, const char *category, const char *name, double start, double length,
                  const char *arguments);

// Writes an A100's profile, frees the sketch and returns the path. `name` may be in a folder, which is made. A `world`
// of 0 leaves the rank out.
char *sketch_save(Sketch *sketch, const char *name, int rank, int world);
// The same for one of a folder's files, returning the folder's path.
char *sketch_save_rank(Sketch *sketch, const char *folder, int rank, int world);

// The JSON of `skew run`, which must succeed, and whose replay must match the recording.
cJSON *sketch_run(const char *path, const char *options);
double sketch_span(const char *path, const char *options);
double sketch_recorded(const cJSON *result, const char *key);
