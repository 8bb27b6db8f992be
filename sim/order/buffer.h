// Buffers, the names that stand for them, and the bytes that each op touches.
#pragma once

#include "sim/order/clock.h"
#include "sim/order/site.h"
#include "sim/trace/span.h"

// One allocation on one GPU. It lives while a name or an unfinished op refers to it.
typedef struct {
    uint32_t references;
    uint32_t freed_on;       // the line of its `free`, once that is issued
    Site alloc;              // its name, size and space are those of this op
    IdMap streams;           // those of its `record_stream` ops, by chain
    struct Segment *segment; // for caches.c, or NULL
    void *shadow;            // for whoever observes accesses
} Buffer;

typedef struct {
    Buffer *buffer;
    Span span;    // never empty
    Name name;    // of the buffer or view that the op names
    uint8_t mode; // never an early one
    bool guessed; // the op may touch these bytes. A first byte that is certain is another Access
} Access;

// What one op touches, from one start to its end. It may outlive its buffers, and then only compares their addresses.
typedef struct Footprint {
    uint32_t references, count;
    Site site;
    Epoch end;
    int64_t ended; // for the engine: the simulated time of that end
    // A kernel's early reads and its other accesses point at each other, and share the count of the latter.
    struct Footprint *early, *rest;
    bool observed; // for the checker
    uint32_t room; // for accesses
    Access accesses[];
} Footprint;

// A region, found.
typedef struct {
    Buffer *buffer;
    Span span;
    uint64_t bytes; // of all its rows
    uint64_t limit; // the end of the buffer or view that it names
} Place;

enum { LARGEST_SPARE_FOOTPRINT = 8 };

typedef struct {
    const Plan *plan;
    Footprint *spare[LARGEST_SPARE_FOOTPRINT + 1]; // one of each size, or NULL
    IdMap *names;                                  // by GPU: what each name stands for
    void (*retire)(void *context, Buffer *buffer);
    void *context;
    bool keeps_meanings; // a name that is defined again keeps its old meaning for the calls on earlier lines
} Buffers;

// `retire`, which may be NULL, is called for each buffer that nothing can touch again.
bool buffers_init(Buffers *buffers, const Plan *plan, void (*retire)(void *, Buffer *), void *context, GError **error);
void buffers_clear(Buffers *buffers);

// Carries out an `alloc` or a `view`, and returns the buffer.
Buffer *buffers_define(Buffers *buffers, const Site *site, GError **error);
// The buffer of an op's `buf`. With `whole`, a view is refused.
Buffer *buffers_find(Buffers *buffers, const Site *site, bool whole, GError **error);
bool buffers_locate(Buffers *buffers, const Site *site, const Region *region, Place *place, GError **error);

// Brings into the processor's cache the buffers that the next few regions from `op`'s are likely to name, and returns
// how many it found. It changes nothing.
enum { MOST_FORESEEN = 28 };
size_t buffers_foresee(const Buffers *buffers, const Op *op, uint32_t gpu, const Buffer *found[MOST_FORESEEN]);

static inline Buffer *buffer_ref(Buffer *buffer) {
    buffer->references++;
    return buffer;
}

void buffer_retire(Buffers *buffers, Buffer *buffer);

static inline void buffer_unref(Buffers *buffers, Buffer *buffer) {
    if (!--buffer->references)
        buffer_retire(buffers, buffer);
}

static inline Name buffer_name(const Buffer *buffer) {
    return buffer->alloc.op->object;
}

// Adds a region of `op` to a footprint, which it makes if need be. The footprint holds on to the buffer until
// `footprint_release`, which also gives up the caller's reference.
void footprint_add(Buffers *buffers, Footprint **footprint, const Op *op, const Region *region, const Place *place);
// Finds all of an op's regions and, unless `footprint` is NULL, adds each to that or to `early`.
bool buffers_locate_all(Buffers *buffers, const Site *site, Footprint **footprint, Footprint **early, GError **error);
Footprint *footprint_copy(const Footprint *footprint);
void footprint_release(Buffers *buffers, Footprint *footprint);

static inline Footprint *footprint_ref(Footprint *footprint) {
    (footprint->rest ? footprint->rest : footprint)->references++;
    return footprint;
}

static inline void footprint_unref(Footprint *footprint) {
    footprint = footprint->rest ? footprint->rest : footprint;
    if (--footprint->references)
        return;
    if (footprint->early)
        g_free(footprint->early);
    g_free(footprint);
}
