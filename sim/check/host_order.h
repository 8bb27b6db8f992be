// Runs a program's host threads in another order than its lines have. A thread makes its next call only once its last
// has returned, so each such run is one that the program could have. Of the threads that are free, the one with the
// earliest line goes, unless an ordering holds that call back.
#pragma once

#include "sim/order/stepper.h"

typedef struct HostOrder HostOrder;

typedef enum {
    HOST_CALLED,
    HOST_DONE,       // every call has been made, if only behind threads that are stuck
    HOST_IMPOSSIBLE, // the call that the last ordering puts first cannot be made before the other
} HostTurn;

// Whether any of the orderings, which may be NULL, is of calls.
bool orders_calls(const GArray *orderings);

// The stepper's own cursors are then not to be read. It fails on invalid input.
HostOrder *host_order_new(Stepper *stepper, const Plan *plan, const GArray *orderings, GError **error);
void host_order_free(HostOrder *order);

// Tells it of a thread whose call may have returned.
void host_order_wake(HostOrder *order, const Thread *thread);
// Makes one call. Every step that the stepper has offered must have been taken.
bool host_order_call(HostOrder *order, HostTurn *turn, GError **error);
