// Max-min fair rates: no flow can go faster without slowing one that is no faster than itself.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

// Flows and the links that they cross, each numbered from 0. A flow that lists a link twice takes twice its rate there.
typedef struct {
    uint32_t flows, links;
    const uint32_t *first;    // by flow, and one more: where its links begin in `crossed`
    const uint32_t *crossed;  // links
    const double *bounds;     // by flow: the most that it can use
    const double *capacities; // by link
} ShareProblem;

// Sets the rate of each flow. The time is nearly linear in the size of the problem.
void max_min_solve(const ShareProblem *problem, double *rates);
