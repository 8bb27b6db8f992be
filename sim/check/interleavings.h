// The interleavings of flag writes and waits, and of the calls of threads, that are left to try.
//
// One stepping of the program gives the pairs of ops whose order mattered (see values.c and call_order.c in
// sim/order). Any interleaving that ends differently reverses one of them. So those are split, with no overlap, by the
// first that they reverse: each part keeps the pairs before it, reverses that one, and is stepped and split again.
// Parts with fewer reversals go first, since most faults need only one.
#pragma once

#include "sim/order/stepper.h"

typedef struct {
    GQueue splits;
    GArray *orderings; // Ordering: those of the interleaving to step now; NULL for the first
    GArray *reversed;  // those among them that go against the reference order
    Choices choices;   // for the stepper to fill
} Interleavings;

void interleavings_init(Interleavings *interleavings);
void interleavings_clear(Interleavings *interleavings);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Interleavings, interleavings_clear)

// Takes in the choices of the interleaving just stepped, and moves to the next. Returns false if none is left.
bool interleavings_next(Interleavings *interleavings);
