// Follows the data through a simulation: which write each read saw, and where wrong data went.
//
// An access may fall anywhere between its op's start and end. So a read that overlaps a write in time is wrong, and
// two writes that overlap leave neither's data. As a rule only a buffer with a finding can go wrong, so only those
// are watched; the others just carry damage onwards.
#pragma once

#include "sim/check/check.h"
#include "sim/engine/outcome.h"
#include "sim/order/node.h"
#include "sim/trace/fold.h"

typedef struct Tracker Tracker;

// Whether the check leaves anything to track.
bool tracker_is_needed(const SkewCheck *check);

// With `watch_all` it watches every buffer, which must give the same outcome. See Simulation for `focus`.
Tracker *tracker_new(const SkewCheck *check, const Fold *fold, bool watch_all, const Finding *focus, Outcome *outcome,
                     GError **error);
void tracker_free(Tracker *tracker);

bool tracker_start(Tracker *tracker, Node *node, Picos now, GError **error);
void tracker_end(Tracker *tracker, Node *node, Picos now);
// Says that the run never finishes, so its buffers end up holding nothing.
void tracker_note_hang(Tracker *tracker);
// The `retire` of the simulation's stepper.
void tracker_retire(void *context, Buffer *buffer);
// Call this once the stepper is freed.
bool tracker_finish(Tracker *tracker, GError **error);
