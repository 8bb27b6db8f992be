// Flows that share links, max-min fairly. This keeps their bytes and their ends, and asks solver.h for their rates.
//
// A start or an end changes the rates of all flows that are connected to it through links, so a crowd would cost the
// square of its size. Among more than 128 flows, a link therefore gathers its changes for a short while: 0.2% of the
// time that its shortest flow takes. The new rates then count from the mean time of those changes. That is exact for
// changes at one instant, and otherwise gains as much as it loses.
//
// A link with more than 16 flows is packed. One more or less changes little there, so it waits longer, the more it has,
// up to 5% of the time that they need. Until then, changes on other links do not spread through it.
//
// Every choice depends on a link's own flows, or on the number of all flows with their images. So a folded simulation
// makes the same choices as the whole one.
#pragma once

#include "models/fabric/topology.h"
#include "sim/base/picos.h"

typedef struct Sharing Sharing;

// If it is `exact`, no change waits.
Sharing *sharing_new(const Topology *topology, bool exact);
void sharing_free(Sharing *sharing);

typedef struct {
    const uint32_t *links; // they must outlive the flow
    uint32_t count;
    uint32_t images;    // how many flows it stands for
    double bytes_per_s; // its rate with the links to itself, and so its bound
    Picos start, due;   // at that rate, which it has had until now
    void *owner;
} FlowRequest;

// Call sharing_next before time moves on.
void sharing_add(Sharing *sharing, Picos now, const FlowRequest *request);
// When it next has something to do, which may be past, or PICOS_NEVER.
Picos sharing_next(Sharing *sharing);
// Does what is due. Returns the owner of a flow that has ended by now, or NULL if there is none.
void *sharing_finish(Sharing *sharing, Picos now);

// As fabric_used_simgrid.
bool sharing_used_simgrid(const Sharing *sharing, GError **error);
