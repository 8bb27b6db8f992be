// Every block's parameters are padded to a multiple of the replicas, so any bucket divides into equal shards.
#include "sim/workload/replica.h"

#include "sim/base/text.h"

// Each bucket's layers are written out again, with a line for every TP or EP group, so a stage with those has few.
enum { BUCKETS_WITH_GROUPS = 4 };

static const char DP_STREAM[] = "dp";

static const struct {
    const char *weights, *gradients, *state, *own_weights, *own_gradients;
} NAMES[POOL_COUNT] = {
    {"weights", "grads", "optimizer state", "weights shard", "grads shard"},
    {"expert weights", "expert grads", "expert optimizer state", "expert weights shard", "expert grads shard"},
};

static Bucket *bucket_at(const Replica *replica, uint32_t index) {
    return &g_array_index(replica->buckets, Bucket, index);
}

// `used` is how many bytes of each pool the earlier buckets take.
static void add_bucket(Replica *replica, BlockKind kind, uint32_t chunk, uint32_t count, double *used) {
    Bucket bucket = {.kind = kind, .chunk = chunk, .count = count};
    bucket.borrowed = kind == BLOCK_HEAD && replica->layout->network.model->tied && replica->layout->pp == 1;
    for (ParameterPool pool = 0; pool < POOL_COUNT; pool++) {
        const ParameterStore *store = &replica->stores[pool];
        double each =
            round_up(replica->network->blocks[kind].parameters[pool], store->sharded ? store->replicas.size : 1);
        bucket.offset[pool] = bucket.borrowed ? 0 : used[pool];
        bucket.bytes[pool] = count * each * replica->network->weight_bytes;
        used[pool] += bucket.borrowed ? 0 : bucket.bytes[pool];
    }
    g_array_append_val(replica->buckets, bucket);
}

static void add_buckets(Replica *replica, double *used) {
    const Layout3d *layout = replica->layout;
    bool has_groups = layout->network.tp * layout->network.ep > 1;
    if (replica->stage == 0)
        add_bucket(replica, BLOCK_EMBEDDING, 0, 1, used);
    for (uint32_t chunk = 0; chunk < layout->interleave; chunk++) {
        uint32_t layers = layout_layers(layout, replica->stage, chunk);
        uint32_t buckets = has_groups ? CLAMP(BUCKETS_WITH_GROUPS / layout->interleave, 1, layers) : layers;
        for (uint32_t i = 0; i < buckets; i++)
            add_bucket(replica, BLOCK_LAYER, chunk, (layers + i) / buckets, used);
    }
    if (replica->stage == layout->pp - 1)
        add_bucket(replica, BLOCK_HEAD, layout->interleave - 1, 1, used);
}

static void allocate(Replica *replica, ParameterPool pool, double bytes) {
    Writer *writer = replica->writer;
    ParameterStore *store = &replica->stores[pool];
    double own = store->sharded ? bytes / store->replicas.size : bytes;
    writer_declare(writer, store->replicas);
    store->weights = store->own_weights = writer_alloc(writer, NAMES[pool].weights, bytes);
    store->gradients = store->own_gradients = writer_alloc(writer, NAMES[pool].gradients, bytes);
    store->state = writer_alloc(writer, NAMES[pool].state,
                                own / replica->network->weight_bytes * optimizer_bytes(replica->network));
    if (store->sharded) {
        store->own_weights = writer_alloc(writer, NAMES[pool].own_weights, own);
        store->own_gradients = writer_alloc(writer, NAMES[pool].own_gradients, own);
    }
}

static BufferPart in_bucket(BufferPart all, const Bucket *bucket, ParameterPool pool) {
    return buffer_part_slice(all, bucket->offset[pool], bucket->bytes[pool]);
}

static BufferPart in_shard(const ParameterStore *store, BufferPart own, const Bucket *bucket, ParameterPool pool) {
    double shards = store->sharded ? store->replicas.size : 1;
    return buffer_part_slice(own, bucket->offset[pool] / shards, bucket->bytes[pool] / shards);
}

// Of a tied matrix that the first and the last stage each have a copy of; otherwise no part.
static BufferPart tied_gradients(const Replica *replica) {
    const Layout3d *layout = replica->layout;
    const ParameterStore *store = &replica->stores[POOL_COMMON];
    const Bucket *bucket = bucket_at(replica, replica->stage ? replica->buckets->len - 1 : 0);
    if (!layout->network.model->tied || layout->pp == 1 || bucket->kind == BLOCK_LAYER)
        return (BufferPart){0};
    return in_shard(store, store->own_gradients, bucket, POOL_COMMON);
}

static uint32_t pools_of(const Replica *replica) {
    return replica->layout->network.ep > 1 ? POOL_COUNT : 1;
}

void replica_init(Replica *replica, Writer *writer, const Layout3d *layout, const Network *network, uint32_t stage) {
    uint32_t tp = layout->network.tp, ep = layout->network.ep;
    *replica = (Replica){writer, layout, network, stage, .buckets = g_array_new(false, false, sizeof(Bucket))};
    bool is_world = layout->dp == writer->ranks && layout->dp > 1;
    replica->stores[POOL_COMMON].replicas = (Groups){is_world ? NULL : "dp", layout->dp, tp};
    replica->stores[POOL_EXPERTS].replicas = (Groups){"expert dp", layout->dp / ep, tp * ep};
    for (ParameterPool pool = 0; pool < POOL_COUNT; pool++)
        replica->stores[pool].sharded = layout->shard_optimizer && replica->stores[pool].replicas.size > 1;
    replica->overlaps[FORWARD] = layout->overlap && layout->shard_optimizer;
    replica->overlaps[BACKWARD] = layout->overlap;
    double used[POOL_COUNT] = {0};
    add_buckets(replica, used);
    for (ParameterPool pool = 0; pool < pools_of(replica); pool++)
        allocate(replica, pool, used[pool]);
    replica->norm = writer_alloc(writer, "grad norm", 4);
    replica->twin_gradients = writer_alloc(writer, "tied grads", tied_gradients(replica).bytes);
}

void replica_clear(Replica *replica) {
    g_clear_pointer(&replica->buckets, g_array_unref);
}

static ShortText gathered_event(uint32_t bucket) {
    ShortText event;
    g_snprintf(event.text, sizeof event.text, "bucket %u gathered", bucket);
    return event;
}

static void gather_weights(const Replica *replica, const Bucket *bucket, const char *stream) {
    for (ParameterPool pool = 0; pool < POOL_COUNT; pool++) {
        const ParameterStore *store = &replica->stores[pool];
        if (store->sharded && bucket->bytes[pool] > 0)
            writer_collective(replica->writer, stream, OP_ALL_GATHER, "gather weights", store->replicas,
                              in_shard(store, store->own_weights, bucket, pool),
                              in_bucket(store->weights, bucket, pool));
    }
}

static void reduce_gradients(const Replica *replica, const Bucket *bucket, const char *stream) {
    for (ParameterPool pool = 0; pool < POOL_COUNT; pool++) {
        const ParameterStore *store = &replica->stores[pool];
        if (bucket->bytes[pool] > 0)
            writer_collective(replica->writer, stream, store->sharded ? OP_REDUCE_SCATTER : OP_ALL_REDUCE,
                              "reduce grads", store->replicas, in_bucket(store->gradients, bucket, pool),
                              in_shard(store, store->own_gradients, bucket, pool));
    }
}

static Bucket whole_stage(const Replica *replica) {
    return (Bucket){.bytes = {replica->stores[POOL_COMMON].weights.bytes, replica->stores[POOL_EXPERTS].weights.bytes}};
}

void replica_begin_step(const Replica *replica) {
    Bucket whole = whole_stage(replica);
    if (!replica->overlaps[FORWARD])
        gather_weights(replica, &whole, NULL);
    for (uint32_t i = 0; replica->overlaps[FORWARD] && i < replica->buckets->len; i++) {
        if (bucket_at(replica, i)->borrowed)
            continue;
        gather_weights(replica, bucket_at(replica, i), DP_STREAM);
        writer_record(replica->writer, DP_STREAM, gathered_event(i).text);
    }
    for (ParameterPool pool = 0; pool < POOL_COUNT; pool++)
        writer_memset(replica->writer, replica->stores[pool].gradients);
}

static void play_bucket(const Replica *replica, PassDirection direction, const Bucket *bucket) {
    Parameters parameters;
    for (ParameterPool pool = 0; pool < POOL_COUNT; pool++) {
        parameters.weights[pool] = in_bucket(replica->stores[pool].weights, bucket, pool);
        parameters.gradients[pool] = in_bucket(replica->stores[pool].gradients, bucket, pool);
    }
    pass_write(replica->writer, replica->network, direction, bucket->kind, bucket->count, &parameters);
}

static void play_outermost(const Replica *replica, PassDirection direction, uint32_t index) {
    const Bucket *bucket = bucket_at(replica, index);
    if (direction == FORWARD && !bucket->borrowed)
        writer_wait(replica->writer, NULL, gathered_event(index).text);
    play_bucket(replica, direction, bucket);
    if (direction == BACKWARD && !bucket->borrowed) {
        writer_order(replica->writer, NULL, DP_STREAM, "grads ready");
        reduce_gradients(replica, bucket, DP_STREAM);
    }
}

static void merge(Bucket *into, const Bucket *bucket) {
    for (ParameterPool pool = 0; pool < POOL_COUNT; pool++) {
        into->offset[pool] = into->count ? MIN(into->offset[pool], bucket->offset[pool]) : bucket->offset[pool];
        into->bytes[pool] += bucket->bytes[pool];
    }
    into->kind = bucket->kind;
    into->count += bucket->count;
}

void replica_pass(const Replica *replica, PassDirection direction, uint32_t chunk, bool outermost) {
    Bucket merged = {0};
    for (uint32_t i = 0, count = replica->buckets->len; i < count; i++) {
        uint32_t index = direction == FORWARD ? i : count - 1 - i;
        const Bucket *bucket = bucket_at(replica, index);
        if (bucket->chunk != chunk)
            continue;
        if (merged.count && merged.kind != bucket->kind) {
            play_bucket(replica, direction, &merged);
            merged = (Bucket){0};
        }
        if (outermost)
            play_outermost(replica, direction, index);
        else
            merge(&merged, bucket);
    }
    if (merged.count)
        play_bucket(replica, direction, &merged);
}

static void add_tied_gradients(const Replica *replica, const char *p2p) {
    Writer *writer = replica->writer;
    BufferPart own = tied_gradients(replica), other = replica->twin_gradients;
    int peer = replica->stage ? (int)writer->count : -(int)writer->count;
    writer_order(writer, NULL, p2p, "tied grads ready");
    writer_call(writer, (OpRecord){.kind = OP_GROUP_START});
    writer_transfer(writer, p2p, true, "tied grads", own, peer);
    writer_transfer(writer, p2p, false, "tied grads", other, peer);
    writer_call(writer, (OpRecord){.kind = OP_GROUP_END});
    writer_order(writer, p2p, NULL, "tied grads swapped");
    writer_kernel(writer, NULL, &(Kernel){"add tied grads", .reads = {own, other}, .writes = {own}});
}

void replica_end_step(const Replica *replica, const char *p2p) {
    Writer *writer = replica->writer;
    const ParameterStore *stores = replica->stores;
    Bucket whole = whole_stage(replica);
    if (replica->overlaps[BACKWARD])
        writer_order(writer, DP_STREAM, NULL, "grads reduced");
    else
        reduce_gradients(replica, &whole, NULL);
    if (replica->twin_gradients.buffer)
        add_tied_gradients(replica, p2p);
    for (ParameterPool pool = 0; pool < pools_of(replica); pool++)
        optimizer_measure(writer, stores[pool].own_gradients, replica->norm);
    if (replica->layout->dp < writer->ranks || stores[POOL_COMMON].sharded || pools_of(replica) > 1)
        writer_collective(writer, NULL, OP_ALL_REDUCE, "sum grad norm", (Groups){0}, replica->norm, replica->norm);
    for (ParameterPool pool = 0; pool < pools_of(replica); pool++)
        optimizer_update(writer, stores[pool].own_gradients, replica->norm, stores[pool].state,
                         stores[pool].own_weights);
}
