// SimGrid behind a C interface: links, and flows that share them max-min fairly. A process can have one, once.
#pragma once

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct SimGrid SimGrid;

SimGrid *simgrid_new(void);
// Links are numbered from 0 as they are added, and all come before the first route.
void simgrid_add_link(SimGrid *simgrid, const char *name, double bytes_per_s);
// Routes are numbered likewise.
int64_t simgrid_add_route(SimGrid *simgrid, const uint32_t *links, size_t count);

// Starts a flow that goes no faster than `most_bytes_per_s`.
void simgrid_start(SimGrid *simgrid, int64_t route, double bytes, double most_bytes_per_s, void *owner);
// The seconds until the next flow ends. There must be one.
double simgrid_next(SimGrid *simgrid);
// Flows that would end within `early_seconds` after that end then too.
void simgrid_advance(SimGrid *simgrid, double seconds, double early_seconds);
// The owner of a flow that has ended, once for each; NULL when there are no more.
void *simgrid_ended(SimGrid *simgrid);

#ifdef __cplusplus
}
#endif
