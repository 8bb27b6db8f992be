// The two rules of CUDA that the stepper, the CUDA backend and the virtual device must all apply alike: how the legacy
// stream is ordered with the others, and when a copy blocks the host. The virtual device has no GLib, so this has none.
#pragma once

#include <stdbool.h>

// A trace has no managed memory. The virtual device records it as device memory.
typedef enum { SPACE_DEVICE, SPACE_PINNED, SPACE_PAGEABLE, SPACE_MANAGED } Space;

typedef enum { STREAM_NON_BLOCKING, STREAM_BLOCKING, STREAM_LEGACY } StreamKind;

// Whether an op on a stream of kind `later` comes after the earlier ops of another stream of its GPU.
static inline bool stream_follows_implicitly(StreamKind later, StreamKind earlier) {
    return later != STREAM_NON_BLOCKING && earlier != STREAM_NON_BLOCKING && later != earlier;
}

// Whether the host's wait for a stream is also a wait for another stream of its GPU.
static inline bool stream_sync_covers(StreamKind synced, StreamKind other) {
    return synced == STREAM_LEGACY && stream_follows_implicitly(synced, other);
}

typedef struct {
    bool staged;       // the host reads the source during the call, and the stream writes later
    bool waits_before; // the host first waits for the stream's earlier work
    bool waits_after;  // the host waits for the copy itself
} CopyRule;

// `sync` says whether the call is a synchronous form, such as cudaMemcpy.
static inline CopyRule copy_rule(Space from, Space to, bool sync) {
    bool from_device = from == SPACE_DEVICE || from == SPACE_MANAGED,
         to_device = to == SPACE_DEVICE || to == SPACE_MANAGED;
    if (to_device && from == SPACE_PAGEABLE)
        return (CopyRule){.staged = true, .waits_before = sync};
    if (from_device && to_device)
        return (CopyRule){0};
    return (CopyRule){.waits_after = sync || to == SPACE_PAGEABLE || (!from_device && !to_device)};
}
