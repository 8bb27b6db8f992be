// Finds ops that wait for each other in a circle.
#pragma once

#include "sim/order/stepper.h"

// Reports one cycle among the unfinished nodes as a deadlock, and returns whether there is one. Nothing that is read
// later can undo it.
bool cycle_report(const Graph *graph, Findings *findings);
