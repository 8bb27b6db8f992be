// What one kind of transfer asks of the links, for each byte of its size. It holds no rates, so it outlives a change
// of them.
//
// A ring moves at the pace of its slowest link, so a pattern is not a flow for each edge: all links with the same
// load make one flow, which takes that share of each at once. A collective on any number of GPUs is then a few flows.
#pragma once

#include "models/fabric/topology.h"
#include "sim/base/idmap.h"

typedef struct {
    uint32_t link;
    double payload; // bytes of data
} Load;

// The links that a pattern loads alike.
typedef struct {
    double wire; // the capacity that it takes of each, with the overhead
    uint32_t count;
    const uint32_t *links;
} PatternFlow;

typedef struct Pattern {
    GArray *loads;           // Load; once sealed, one a link, and never changed
    uint32_t crowd;          // 0 for a copy engine; for NCCL, how many GPUs of a node take part
    uint32_t flow_count;     // 0 until pattern_make_flows
    PatternFlow *flows;      // with their links in the same block
    double peak[LINK_KINDS]; // the greatest payload of a link of that kind, over its share of the kind's rate

    // In a folded simulation, a transfer stands for its images, and one link for each class of alike links.
    struct Pattern *folded; // what all its images ask of those links; otherwise NULL
    uint32_t images;        // how many transfers it stands for. `loads` has a link once for each that loads it
    bool met;               // set by the fabric: it has shared a link with another transfer
} Pattern;

Pattern *pattern_new(uint32_t crowd);
void pattern_free(Pattern *pattern);

// Sends `share` of the size along a route.
void pattern_add(Pattern *pattern, const Route *route, double share);
Pattern *pattern_seal(Pattern *pattern, const Topology *topology);
void pattern_make_flows(Pattern *pattern, const Topology *topology);

// The pattern of a copy. `copies` keeps it, and must be cleared with pattern_free.
Pattern *pattern_of_copy(IdMap *copies, const Topology *topology, Location from, Location to);

// A folded pattern, which goes at the pace of `image`, and has no images yet.
Pattern *pattern_new_folded(const Pattern *image);
// `kept_link` has, by link, the one that stands for it.
void pattern_add_image(Pattern *folded, Pattern *image, const uint32_t *kept_link);

// With the links to itself: on those of one kind, and on all.
double pattern_seconds_on(const Pattern *pattern, const Topology *topology, LinkKind kind);
double pattern_seconds_per_byte(const Pattern *pattern, const Topology *topology);

// A whole copy with the links to itself, or 0 where it crosses none.
double pattern_copy_us(const Topology *topology, Location from, Location to, double bytes);

// The kind of link that sets its pace, or LINK_KINDS if it has none.
LinkKind pattern_slowest(const Pattern *pattern, const Topology *topology);

static inline const Load *pattern_at(const Pattern *pattern, uint32_t index) {
    return &g_array_index(pattern->loads, Load, index);
}
