// Warns of a block that a caching allocator could have handed out while another stream still used it.
//
// A block that is freed goes to the pool of its stream, with the other streams' uses of it. Those are tested against
// the first access to each block that the pool hands out later, as if that had got the freed one. Where it really
// does, its accesses race with them, and that is a finding of the checker.
//
// Uses are gathered as calls are read, in line order, and tested as the first access starts, when its clock is whole.
#include "sim/order/state.h"

// PyTorch serves requests up to this size from one set of segments, and larger ones from another.
enum { LARGEST_SMALL_BLOCK = 1 << 20 };

// One stream's latest access to some bytes.
typedef struct {
    uint64_t begin, end;
    Epoch ended;
    Site site;
    Name name; // that it gives them
} Use;

// A use of a block that lies in a pool.
typedef struct {
    Use use;
    Site free;
    const struct Segment *segment;
    Span block;
    uint64_t freed, taken; // among the cache calls, by number; `taken` is UINT64_MAX until the block is handed out
} LateUse;

typedef struct {
    const Stream *stream;
    GArray *late; // LateUse
} BlockPool;

// A block that has been handed out, and not yet touched.
typedef struct {
    BlockPool *pool;
    Site alloc;
    Span block;
    uint64_t number;
} NewBlock;

// What is known of one buffer.
typedef struct Segment {
    Buffer *buffer;
    GTree *uses;       // Use, by their bytes
    GArray *untouched; // NewBlock
} Segment;

typedef struct Caches {
    GPtrArray *segments;
    IdMap pools;            // by the stream's chain
    GHashTable *first_uses; // Node to a GArray of NewBlock
    uint64_t calls;
} Caches;

Caches *caches_new(const Stepper *stepper) {
    const StepperOptions *options = &stepper->options;
    bool frees = false;
    for (uint32_t i = 0; options->footprints && options->clocks && !options->checked && i < stepper->program->ops->len;
         i++)
        frees |= program_op(stepper->program, i)->kind == OP_CACHE_FREE;
    if (!frees)
        return NULL;
    Caches caches = {g_ptr_array_new(),
                     .first_uses = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref)};
    return g_memdup2(&caches, sizeof caches);
}

static int compare_uses(const void *a, const void *b, G_GNUC_UNUSED void *context) {
    const Use *left = a, *right = b;
    if (left->begin != right->begin)
        return left->begin < right->begin ? -1 : 1;
    if (left->end != right->end)
        return left->end < right->end ? -1 : 1;
    return (left->ended.chain->key > right->ended.chain->key) - (left->ended.chain->key < right->ended.chain->key);
}

static Segment *segment_of(Caches *caches, Buffer *buffer) {
    if (!buffer->segment) {
        Segment segment = {buffer_ref(buffer), g_tree_new_full(compare_uses, NULL, g_free, NULL),
                           g_array_new(false, false, sizeof(NewBlock))};
        g_ptr_array_add(caches->segments, buffer->segment = g_memdup2(&segment, sizeof segment));
    }
    return buffer->segment;
}

static BlockPool *pool_of(Caches *caches, const Stream *stream) {
    BlockPool *pool = idmap_ensure(&caches->pools, stream->chain->key, sizeof *pool);
    if (!pool->stream)
        *pool = (BlockPool){stream, g_array_new(false, false, sizeof(LateUse))};
    return pool;
}

// Takes out the untouched blocks that meet the span. They are then due at the start of `node`, unless that is NULL.
static void touch(Caches *caches, Segment *segment, const Span *span, Node *node) {
    for (uint32_t i = segment->untouched->len; i--;) {
        const NewBlock *fresh = &g_array_index(segment->untouched, NewBlock, i);
        if (!span_intersects(&fresh->block, span))
            continue;
        if (node && !node->first_use)
            g_hash_table_insert(caches->first_uses, node, g_array_new(false, false, sizeof(NewBlock)));
        if (node) {
            node->first_use = true;
            g_array_append_vals(g_hash_table_lookup(caches->first_uses, node), fresh, 1);
        }
        g_array_remove_index_fast(segment->untouched, i);
    }
}

void caches_note_accesses(Stepper *stepper, Node *node) {
    const Footprint *footprint = node->footprint;
    for (const Access *access = footprint->accesses; access < footprint->accesses + footprint->count; access++) {
        if (access->guessed || access->buffer->alloc.rank != node->site.rank)
            continue;
        Segment *segment = segment_of(stepper->caches, access->buffer);
        touch(stepper->caches, segment, &access->span, node);
        Use use = {access->span.begin, access->span.end, footprint->end, node->site, access->name};
        Use *known = g_tree_lookup(segment->uses, &use);
        if (known) {
            *known = use;
        } else {
            known = g_memdup2(&use, sizeof use);
            g_tree_insert(segment->uses, known, known);
        }
    }
}

static void take_back(Caches *caches, const Call *call, Segment *segment, Span block) {
    BlockPool *pool = pool_of(caches, call->stream);
    const Use least = {.begin = block.begin};
    for (GTreeNode *next = NULL; (next = g_tree_lower_bound(segment->uses, &least));) {
        const Use *use = g_tree_node_key(next);
        if (use->begin >= block.end)
            break;
        if (use->ended.chain != call->stream->chain)
            g_array_append_vals(pool->late, &(LateUse){*use, call->site, segment, block, caches->calls, UINT64_MAX}, 1);
        g_tree_remove(segment->uses, use);
    }
}

static void hand_out(Caches *caches, const Call *call, Segment *segment, Span block) {
    BlockPool *pool = pool_of(caches, call->stream);
    for (uint32_t i = 0; i < pool->late->len; i++) {
        LateUse *late = &g_array_index(pool->late, LateUse, i);
        if (late->segment == segment && span_intersects(&late->block, &block))
            late->taken = MIN(late->taken, caches->calls);
    }
    if (pool->late->len)
        g_array_append_vals(segment->untouched, &(NewBlock){pool, call->site, block, caches->calls}, 1);
}

bool cache_call(Stepper *stepper, const Call *call, GError **error) {
    Caches *caches = stepper->caches;
    Place place;
    if (!buffers_locate(&stepper->buffers, &call->site, program_region(stepper->program, call->site.op, 0), &place,
                        error))
        return false;
    if (!caches || !place.bytes)
        return true;
    Segment *segment = segment_of(caches, place.buffer);
    caches->calls++;
    touch(caches, segment, &place.span, NULL);
    (call->site.op->kind == OP_CACHE_FREE ? take_back : hand_out)(caches, call, segment, place.span);
    return true;
}

static bool could_have_got(const NewBlock *fresh, const LateUse *late) {
    uint64_t wanted = fresh->block.end - fresh->block.begin, room = late->block.end - late->block.begin;
    return wanted <= room && (wanted <= LARGEST_SMALL_BLOCK) == (room <= LARGEST_SMALL_BLOCK);
}

static void warn(Stepper *stepper, const LateUse *late, const NewBlock *fresh, const Node *node) {
    Finding *warning =
        findings_note(stepper->findings, WARNING_UNSAFE_FREE, REASON_UNSAFE_FREE, &late->use.site, &late->free);
    if (!warning)
        return;
    warning->views[0] = late->use.name;
    warning->bytes = late->block.end - late->block.begin;
    finding_add_op(warning, (FindingOp){.site = fresh->alloc});
    finding_add_op(warning, (FindingOp){.site = node->site});
}

// Tests a use against the first access to a new block. Returns whether later blocks need not be tested against it.
static bool settle(Stepper *stepper, const LateUse *late, const NewBlock *fresh, const Node *node) {
    if (late->freed > fresh->number || late->taken <= fresh->number)
        return late->freed < fresh->number;
    if (clock_order(node->start.clock, late->use.ended) == ORDER_CERTAIN)
        return node->footprint->end.chain == fresh->pool->stream->chain;
    if (!could_have_got(fresh, late))
        return false;
    stepper_knows(stepper, node->start.clock, late->use.ended); // which passes on a doubt
    warn(stepper, late, fresh, node);
    return true;
}

void caches_first_use(Stepper *stepper, const Node *node) {
    const GArray *blocks = g_hash_table_lookup(stepper->caches->first_uses, node);
    for (uint32_t i = 0; i < blocks->len; i++) {
        const NewBlock *fresh = &g_array_index(blocks, NewBlock, i);
        GArray *late = fresh->pool->late;
        for (uint32_t k = late->len; k--;)
            if (settle(stepper, &g_array_index(late, LateUse, k), fresh, node))
                g_array_remove_index_fast(late, k);
    }
    g_hash_table_remove(stepper->caches->first_uses, node);
}

static void pool_free(void *pool) {
    g_array_unref(((BlockPool *)pool)->late);
    g_free(pool);
}

void caches_free(Stepper *stepper) {
    g_autofree Caches *caches = stepper->caches;
    if (!caches)
        return;
    for (uint32_t i = 0; i < caches->segments->len; i++) {
        g_autofree Segment *segment = caches->segments->pdata[i];
        buffer_unref(&stepper->buffers, segment->buffer);
        g_tree_unref(segment->uses);
        g_array_unref(segment->untouched);
    }
    g_ptr_array_unref(caches->segments);
    idmap_clear(&caches->pools, pool_free);
    g_hash_table_unref(caches->first_uses);
}
