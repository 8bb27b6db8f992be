// Writes this thread's calls to the log. Inside a scope, such as one PyTorch op, they are held back until it ends,
// since only then is it known what its kernels touched.
#pragma once

#include "session.h"

typedef struct {
    uint64_t id; // 0 for the legacy stream
    int gpu;
} Place;

// Writes a call of the host, or with a `place` one of a stream. `name` and `fields`, which begin with a comma, may be
// NULL.
void call_write(const char *op, const Place *place, const char *name, const Text *fields);
// The same for one that a label is not meant for.
void call_write_unlabelled(const char *op, const Place *place, const Text *fields);

// Applies to the next call, whatever its op. Each may be NULL.
void call_label(const char *name, const char *at, const char *tag);
void call_pause(bool paused);
bool call_is_paused(void);

// Until this is called with NULL, calls are appended to `saved`, for call_replay.
void call_divert(Text *saved);
bool call_is_diverted(void);
void call_replay(const Text *saved);

// Calls in a scope get its `name` and `at`. Scopes nest. One that `describes` takes the place of kernel analysis.
void scope_begin(const char *name, const char *at, bool describes);
// Returns false outside a scope that describes. Launches in a row on one stream become one kernel.
bool scope_take_launch(const Place *place);
bool scope_describes(void);
// Until the outermost scope ends, the bytes that a copy or an NCCL op finds at this address have this name.
void scope_name(const void *address, const char *name);
const char *scope_name_of(const void *address);
// The number of kernels that the innermost scope has.
size_t scope_launches(void);
// Gives `cost` to the last of them, and `accesses` to each on its stream: kernels side by side would race over them.
void scope_end(const Text *accesses, const Text *cost);

// It changes whenever this thread makes a call or begins a scope that describes.
uint64_t call_activity(void);
