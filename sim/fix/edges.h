// The edges that might order a conflict. They are proposals: only an analysis tells whether one works.
#pragma once

#include "sim/fix/draft.h"

// What a repair reaches for first.
typedef enum {
    STYLE_PLAIN,    // events; across ranks, signals; after work of the host, notify and await
    STYLE_OFF_HOST, // the same, but a stream waits for a host thread without holding up its own
    STYLE_HOST,     // stream_sync, which takes the fewest calls
    STYLE_PAIRED,   // ranks shake hands just before and after an access to a peer, which takes fewer edges
    STYLE_COUNT
} Style;

// Appends Patches, best first. `ranks` has a flag for each rank of `gpus` that is to wait.
void edges_propose(const Original *original, const Conflict *conflict, const uint8_t *ranks, uint32_t gpus, Style style,
                   GArray *patches);
