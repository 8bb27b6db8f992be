// SimGrid behind a C interface: links, and flows that share them max-min fairly. A process can have one, once.
#pragma once

#include <glib.h>
#include <stddef.h>
#include <stdint.h>

G_BEGIN_DECLS

typedef struct SimGrid SimGrid;

typedef struct {
    SimGrid *(*create)(void);
    // Links are numbered from 0 as they are added, and all come before the first route.
    void (*add_link)(SimGrid *simgrid, const char *name, double bytes_per_s);
    // Routes are numbered likewise.
    int64_t (*add_route)(SimGrid *simgrid, const uint32_t *links, size_t count);

    // Starts a flow that goes no faster than `most_bytes_per_s`.
    void (*start)(SimGrid *simgrid, int64_t route, double bytes, double most_bytes_per_s, void *owner);
    // The seconds until the next flow ends. There must be one.
    double (*next)(SimGrid *simgrid);
    // Flows that would end within `early_seconds` after that end then too.
    void (*advance)(SimGrid *simgrid, double seconds, double early_seconds);
    // The owner of a flow that has ended, once for each; NULL when there are no more.
    void *(*ended)(SimGrid *simgrid);

    void (*version)(int *major, int *minor, int *patch);
} SimGridCalls;

// The library links simgrid.cpp, where this cannot fail. The program has tools/cli/simgrid_loader.c in its place.
const SimGridCalls *simgrid_calls(GError **error);

G_END_DECLS
