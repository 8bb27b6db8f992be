// Fully sharded training, as PyTorch's FSDP does it with a unit for each layer. The embedding and the head are the root
// unit, which stays gathered. Layers take turns in two slots: one is gathered while the other is worked on.
#include "sim/workload/generators.h"
#include "sim/workload/passes.h"

enum { ROOT = 2, SLOTS };

static const char GATHER_STREAM[] = "all-gather", REDUCE_STREAM[] = "reduce-scatter";

static const struct {
    const char *weights, *gradients, *gathered, *reduced;
} NAMES[SLOTS] = {
    {"even layer weights", "even layer grads", "even layer gathered", "even layer reduced"},
    {"odd layer weights", "odd layer grads", "odd layer gathered", "odd layer reduced"},
    {"root weights", "root grads", "root gathered", "root reduced"},
};

typedef struct {
    Writer *writer;
    Network network;
    uint32_t layers; // which is also the root's number as a unit
    BufferPart weights[SLOTS], gradients[SLOTS];
    BufferPart own_weights, own_gradients, state, norm;
    BufferPart arriving; // where a shard of gradients waits to be added to earlier microbatches', if there are several
} Fsdp;

static uint32_t slot_of(const Fsdp *fsdp, uint32_t unit) {
    return unit == fsdp->layers ? ROOT : unit % 2;
}

static BufferPart shard_of(const Fsdp *fsdp, BufferPart own, uint32_t unit) {
    double ranks = fsdp->writer->ranks;
    return buffer_part_slice(own, unit * (fsdp->weights[0].bytes / ranks),
                             fsdp->weights[slot_of(fsdp, unit)].bytes / ranks);
}

static void allocate(Fsdp *fsdp, const Layout3d *layout) {
    Writer *writer = fsdp->writer;
    const Network *network = &fsdp->network;
    double embeddings = network->blocks[BLOCK_HEAD].parameters[POOL_COMMON] * (layout->network.model->tied ? 1 : 2);
    double root = round_up(embeddings, writer->ranks) * network->weight_bytes;
    double layer =
        round_up(network->blocks[BLOCK_LAYER].parameters[POOL_COMMON], writer->ranks) * network->weight_bytes;
    double own = (fsdp->layers * layer + root) / writer->ranks;
    fsdp->own_weights = writer_alloc(writer, "weights shard", own);
    fsdp->own_gradients = writer_alloc(writer, "grads shard", own);
    fsdp->state = writer_alloc(writer, "optimizer state", own / network->weight_bytes * optimizer_bytes(network));
    fsdp->norm = writer_alloc(writer, "grad norm", 4);
    if (layout->microbatches > 1)
        fsdp->arriving = writer_alloc(writer, "new grads shard", MAX(root, layer) / writer->ranks);
    for (uint32_t slot = 0; slot < SLOTS; slot++) {
        fsdp->weights[slot] = writer_alloc(writer, NAMES[slot].weights, slot == ROOT ? root : layer);
        fsdp->gradients[slot] = writer_alloc(writer, NAMES[slot].gradients, slot == ROOT ? root : layer);
    }
    network_place(&fsdp->network, writer, true, true, fsdp->layers);
}

static void gather(const Fsdp *fsdp, uint32_t unit) {
    uint32_t slot = slot_of(fsdp, unit);
    writer_order(fsdp->writer, NULL, GATHER_STREAM, "slot free");
    writer_collective(fsdp->writer, GATHER_STREAM, OP_ALL_GATHER, "gather weights", (Groups){0},
                      shard_of(fsdp, fsdp->own_weights, unit), fsdp->weights[slot]);
    writer_record(fsdp->writer, GATHER_STREAM, NAMES[slot].gathered);
}

static void reduce(const Fsdp *fsdp, uint32_t unit) {
    uint32_t slot = slot_of(fsdp, unit);
    BufferPart own = shard_of(fsdp, fsdp->own_gradients, unit);
    BufferPart target = fsdp->arriving.buffer ? buffer_part_slice(fsdp->arriving, 0, own.bytes) : own;
    writer_order(fsdp->writer, NULL, REDUCE_STREAM, "grads ready");
    writer_collective(fsdp->writer, REDUCE_STREAM, OP_REDUCE_SCATTER, "reduce grads", (Groups){0},
                      fsdp->gradients[slot], target);
    if (fsdp->arriving.buffer)
        writer_kernel(fsdp->writer, REDUCE_STREAM, &(Kernel){"add grads", .reads = {target, own}, .writes = {own}});
    writer_record(fsdp->writer, REDUCE_STREAM, NAMES[slot].reduced);
}

static void play(const Fsdp *fsdp, PassDirection direction, BlockKind kind, uint32_t unit) {
    uint32_t slot = slot_of(fsdp, unit);
    pass_write(fsdp->writer, &fsdp->network, direction, kind, 1,
               &(Parameters){{fsdp->weights[slot]}, {fsdp->gradients[slot]}});
}

static void write_forward(const Fsdp *fsdp) {
    uint32_t root = fsdp->layers;
    gather(fsdp, root);
    gather(fsdp, 0);
    writer_wait(fsdp->writer, NULL, NAMES[ROOT].gathered);
    play(fsdp, FORWARD, BLOCK_EMBEDDING, root);
    for (uint32_t layer = 0; layer < fsdp->layers; layer++) {
        if (layer + 1 < fsdp->layers)
            gather(fsdp, layer + 1);
        writer_wait(fsdp->writer, NULL, NAMES[layer % 2].gathered);
        play(fsdp, FORWARD, BLOCK_LAYER, layer);
    }
    play(fsdp, FORWARD, BLOCK_HEAD, root);
}

// The last two layers are still in their slots.
static void write_backward(const Fsdp *fsdp) {
    uint32_t root = fsdp->layers;
    writer_memset(fsdp->writer, fsdp->gradients[ROOT]);
    play(fsdp, BACKWARD, BLOCK_HEAD, root);
    for (uint32_t layer = fsdp->layers; layer--;) {
        if (layer && layer + 1 < fsdp->layers)
            gather(fsdp, layer - 1);
        if (layer + 2 < fsdp->layers) {
            writer_wait(fsdp->writer, NULL, NAMES[layer % 2].gathered);
            writer_wait(fsdp->writer, NULL, NAMES[layer % 2].reduced);
        }
        writer_memset(fsdp->writer, fsdp->gradients[layer % 2]);
        play(fsdp, BACKWARD, BLOCK_LAYER, layer);
        reduce(fsdp, layer);
    }
    play(fsdp, BACKWARD, BLOCK_EMBEDDING, root);
    reduce(fsdp, root);
    writer_wait(fsdp->writer, NULL, NAMES[ROOT].reduced);
}

bool fsdp_write(const Request *request, Writer *writer, GError **error) {
    Layout3d layout;
    if (!layout_read(&layout, request, &writer->header, error))
        return false;
    Fsdp fsdp = {.writer = writer, .layers = request->model->layers};
    network_init(&fsdp.network, &layout.network);
    allocate(&fsdp, &layout);
    if (layout.microbatches > 1)
        writer_memset(writer, fsdp.own_gradients);
    writer_repeat(writer, "microbatches", layout.microbatches);
    write_forward(&fsdp);
    write_backward(&fsdp);
    writer_end(writer, layout.microbatches);
    optimizer_measure(writer, fsdp.own_gradients, fsdp.norm);
    writer_collective(writer, NULL, OP_ALL_REDUCE, "sum grad norm", (Groups){0}, fsdp.norm, fsdp.norm);
    optimizer_update(writer, fsdp.own_gradients, fsdp.norm, fsdp.state, fsdp.own_weights);
    writer_call(writer, (OpRecord){.kind = OP_DEVICE_SYNC});
    return true;
}
