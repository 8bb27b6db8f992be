// Tells a simulation what each read should see. The oracle replays the program in reference order, just as far as the
// simulation has come, so it holds only the ops between the two. It also measures how close each race comes.
#pragma once

#include "sim/base/picos.h"
#include "sim/check/replay.h"
#include "sim/engine/outcome.h"
#include "sim/order/node.h"

typedef struct Oracle Oracle;

// `watched` says, by Name, which buffers to follow. `margins` has one for each of the check's findings. `final`
// is called for the watched buffers alone.
Oracle *oracle_new(const SkewCheck *check, const bool *watched, Margin *margins, FinalContents *final, void *context,
                   GError **error);
void oracle_free(Oracle *oracle);

// A simulated op that touches a watched buffer starts. Sets what its accesses should read, by their index, valid until
// its end; or NULL if the reference order hangs before it.
bool oracle_start(Oracle *oracle, const Node *node, Picos now, const Reading **readings, GError **error);
void oracle_end(Oracle *oracle, const Node *node, Picos now);

// Steps on to the end, for what the buffers end up holding.
bool oracle_finish(Oracle *oracle, GError **error);

bool touches_watched(const bool *watched, const Footprint *footprint);

// For a GHashTable whose keys are Sites, or begin with one.
guint site_hash(const void *site);
gboolean site_equal(const void *a, const void *b);
