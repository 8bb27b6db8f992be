// What each read should see: the data that it would if the ops ran one at a time, in reference order. An op makes all
// its reads, then its writes, then its atomics. The simulator's oracle, the repair and the CUDA backend all take that
// from here.
#pragma once

#include "sim/check/check.h"
#include "sim/check/contents.h"
#include "sim/check/detector.h"
#include "sim/check/reference.h"

// Takes what a buffer that is never freed ends up holding.
typedef void FinalContents(void *context, const Site *alloc, const Reading *reading);

typedef struct {
    Findings *findings;
    Reference *reference; // step it with reference_next
    Detector detector;    // for a caller that wants each instance of a race too
    FinalContents *final; // or NULL; it is given the detector's context
} Replay;

// Begins to step the program of a finished check. The caller may have set `final` and the detector's callback, and
// `replay` must not move afterwards.
bool replay_begin(Replay *replay, const SkewCheck *check, GError **error);
// It does not call `final`.
void replay_clear(Replay *replay);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Replay, replay_clear)

static inline bool is_watched(const bool *watched, const Access *access) {
    return !watched || (watched[buffer_name(access->buffer)] && !access->guessed);
}

// Carries out an op's accesses to the buffers that `watched` marks by Name, or to all if it is NULL. The op writes
// `data`. This sets `readings`, by the access's index, for each read. It returns false for a region that has more than
// MOST_ROWS_FOLLOWED.
bool replay_accesses(const Footprint *footprint, uint64_t data, const bool *watched, Reading *readings);

// Applies a write or an atomic to the contents of its buffer.
void apply_write(Contents *contents, const Access *access, uint64_t data, const Site *writer);
