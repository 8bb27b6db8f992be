// Steps a program in reference order: again and again, the earliest op whose predecessors are all taken.
#pragma once

#include "sim/order/stepper.h"

typedef struct Reference Reference;

Reference *reference_new(const Plan *plan, const StepperOptions *options, Findings *findings, GError **error);
void reference_free(Reference *reference);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Reference, reference_free)

// Sets `node` to the next op that touches, allocates or frees a buffer. It is about to start, and is valid until the
// next call. After the last, `node` is NULL, and a deadlock has been reported if there is one.
bool reference_next(Reference *reference, const Node **node, GError **error);
