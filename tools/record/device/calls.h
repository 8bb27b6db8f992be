// Writes this thread's calls to the log. A call takes its place there when it is made. What a kernel touched is known
// only when its scope, such as one PyTorch op, ends, so until then the later calls of all threads queue behind it.
#pragma once

#include "session.h"

typedef struct {
    uint64_t id; // 0 for the legacy stream
    int gpu;
} Place;

// Writes a call of the host, or with a `place` one of a stream. `name` and `fields`, which begin with a comma, may be
// NULL.
void call_write(const char *op, const Place *place, const char *name, const Text *fields);
// The same for a call that the device adds itself, which must not take the label of the program's next one.
void call_write_unlabelled(const char *op, const Place *place, const Text *fields);

// Such a call whose one field is an event: `record`, `wait` or `event_sync`.
void call_write_event(const char *op, const Place *place, uint64_t event);
// Whether this kind of op makes the host wait for the GPU.
bool call_is_sync(const char *op);
// For the end of the process.
void calls_write_queued(void);

// Applies to the next call, whatever its op. Each may be NULL.
void call_label(const char *name, const char *at, const char *tag);
bool call_has_tag(void);
void call_pause(bool paused);
bool call_is_paused(void);

// Calls that a graph's node keeps, to write them again on another stream. Lists share their calls.
typedef struct {
    struct Call **all;
    size_t count;
} CallList;

// This thread's next call is added to `list` as well.
void call_keep_next(CallList *list);
// Until this is called with NULL, calls are added to `list` and not written.
void call_divert(CallList *list);
bool call_is_diverted(void);
void call_list_replay(const CallList *list, const Place *place);
// Whether one is a kernel that may touch anything.
bool call_list_has_unanalysed(const CallList *list);
CallList call_list_copy(const CallList *list);
void call_list_clear(CallList *list);

// Calls in a scope get its `name` and `at`. Scopes nest. One that `describes` takes the place of kernel analysis.
void scope_begin(const char *name, const char *at, bool describes);
// For a launch in a scope that describes. Launches in a row on one stream become one kernel. Returns true if this is
// the first of them: the caller then writes the kernel, which the scope's end completes.
bool scope_opens_kernel(const Place *place);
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
