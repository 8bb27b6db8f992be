// Tensor-parallel decoding against a full cache, a token at a time. With graphs it follows torch.compile's
// "reduce-overhead" mode: the first token is an eager warm-up on a side stream, and the others replay a capture.
// pytorch#113895 is that warm-up with no join.
#include "sim/base/text.h"
#include "sim/workload/generators.h"
#include "sim/workload/passes.h"

#include <math.h>

enum { USUAL_STEPS = 64, USUAL_DISPATCH_US = 10 };

static const char SIDE_STREAM[] = "side", GRAPH[] = "decode";

typedef struct {
    Writer *writer;
    Network *network;
    uint32_t counts[BLOCK_COUNT];
    Parameters parameters[BLOCK_COUNT];
    BufferPart all_logits; // from the whole TP group, if there is one
    BufferPart sampled;    // the latest tokens, which are copied into the model's input
    uint32_t steps;
    bool graphs, joins;
} Decoder;

static void allocate(Decoder *decoder) {
    Writer *writer = decoder->writer;
    Network *network = decoder->network;
    const Model *model = network->options.model;
    double table = ceil(network->blocks[BLOCK_HEAD].parameters[POOL_COMMON] * network->weight_bytes), layers = 0;
    for (BlockKind kind = BLOCK_LAYER; kind < BLOCK_HEAD; kind++)
        layers += ceil(decoder->counts[kind] * network->blocks[kind].parameters[POOL_COMMON] * network->weight_bytes);
    BufferPart weights = writer_alloc(writer, "weights", layers + table * (model->tied ? 1 : 2));
    decoder->parameters[BLOCK_EMBEDDING].weights[POOL_COMMON] = buffer_part_slice(weights, 0, table);
    for (BlockKind kind = BLOCK_LAYER; kind < BLOCK_HEAD; kind++)
        decoder->parameters[kind].weights[POOL_COMMON] = buffer_part_slice(weights, table, layers);
    decoder->parameters[BLOCK_HEAD].weights[POOL_COMMON] =
        buffer_part_slice(weights, model->tied ? 0 : table + layers, table);
    network_place(network, writer, true, true, 0);
    decoder->sampled = writer_alloc(writer, "sampled", network->bytes[TENSOR_TOKENS]);
    BufferPart logits = network->values[TENSOR_LOGITS];
    decoder->all_logits =
        network->tp.size > 1 ? writer_alloc(writer, "all logits", logits.bytes * network->tp.size) : logits;
}

static void write_model(const Decoder *decoder, const char *stream) {
    Writer *writer = decoder->writer;
    const Network *network = decoder->network;
    writer->stream = stream;
    for (BlockKind kind = 0; kind < BLOCK_COUNT; kind++) {
        if (!decoder->counts[kind])
            continue;
        writer_repeat(writer, "layers", decoder->counts[kind]);
        pass_write(writer, network, FORWARD, kind, &decoder->parameters[kind]);
        writer_end(writer, decoder->counts[kind]);
    }
    writer_collective(writer, stream, OP_ALL_GATHER, "gather logits", network->tp, network->values[TENSOR_LOGITS],
                      decoder->all_logits);
    writer->stream = NULL;
}

static void write_feed(const Decoder *decoder) {
    writer_copy(decoder->writer, NULL, "feed", decoder->sampled, decoder->network->values[TENSOR_TOKENS], 0);
}

static void write_sample(const Decoder *decoder) {
    writer_kernel(decoder->writer, NULL,
                  &(Kernel){"argmax", .reads = {decoder->all_logits}, .writes = {decoder->sampled}});
}

// The caller takes the warm-up's outputs: the logits, and a copy of what it added to the cache.
static void write_warm_up(const Decoder *decoder) {
    Writer *writer = decoder->writer;
    BufferPart cache = decoder->network->values[TENSOR_CACHE];
    BufferPart copy = writer_alloc(writer, "kv copy", ceil(cache.bytes / decoder->network->options.sequence));
    write_feed(decoder);
    writer_order(writer, NULL, SIDE_STREAM, "enter");
    write_model(decoder, SIDE_STREAM);
    if (decoder->joins)
        writer_order(writer, SIDE_STREAM, NULL, "leave");
    write_sample(decoder);
    writer_kernel(writer, NULL, &(Kernel){"clone", .reads = {buffer_part_moving(cache, copy.bytes)}, .writes = {copy}});
}

static void write_capture(const Decoder *decoder) {
    writer_call(decoder->writer, (OpRecord){.kind = OP_DEVICE_SYNC});
    writer_call(decoder->writer, (OpRecord){.kind = OP_CAPTURE_BEGIN, .stream = SIDE_STREAM, .graph = GRAPH});
    write_model(decoder, SIDE_STREAM);
    writer_call(decoder->writer, (OpRecord){.kind = OP_CAPTURE_END, .stream = SIDE_STREAM});
}

static void write_tokens(const Decoder *decoder) {
    Writer *writer = decoder->writer;
    uint32_t left = decoder->steps - decoder->graphs;
    if (decoder->graphs)
        write_warm_up(decoder);
    if (decoder->graphs && left)
        write_capture(decoder);
    writer_repeat(writer, "tokens", left);
    write_feed(decoder);
    if (decoder->graphs)
        writer_call(writer, (OpRecord){.kind = OP_GRAPH_LAUNCH, .graph = GRAPH});
    else
        write_model(decoder, NULL);
    write_sample(decoder);
    writer_end(writer, left);
    writer_call(writer, (OpRecord){.kind = OP_DEVICE_SYNC});
}

static void describe(const Decoder *decoder, const Request *request, WorkloadHeader *header) {
    const NetworkOptions *options = &decoder->network->options;
    uint32_t replicas = request->gpus / options->tp;
    g_snprintf(header->title, sizeof header->title, "%s of %s (TP %u, DP %u, %s, %u x %s new tokens after %s)",
               request->name, request->model->name, options->tp, replicas, decoder->graphs ? "graphs" : "eager",
               options->sequences, text_count(decoder->steps).text, text_count(options->sequence).text);
    header->tokens = (double)replicas * options->sequences * decoder->steps;
    header->model_flops = header->tokens * model_flops(request->model, options->sequence, true);
    header->dtype = options->precision.matmul;
}

bool decoding_write(const Request *request, Writer *writer, GError **error) {
    Settings *settings = request->settings;
    const Model *model = request->model;
    NetworkOptions options = {
        model,   &STACKS[STACK_TUNED], precision_read(settings), 1, model_sequence(model, settings), .cp = 1,
        .ep = 1, .decoding = true};
    options.tp =
        settings_number(settings, KEY_TP, model_best_tp(model, shared_factor(request->gpus, model->heads, NODE_GPUS)));
    if (!layout_check_gpus(request, options.tp, "`work.tp`", error) || !model_check_tp(model, options.tp, error) ||
        !layout_read_batch(request, request->gpus / options.tp, 1, &options.sequences, error))
        return false;
    Decoder decoder = {.writer = writer,
                       .counts = {[BLOCK_EMBEDDING] = 1, [BLOCK_HEAD] = 1},
                       .steps = settings_number(settings, KEY_STEPS, USUAL_STEPS),
                       .graphs = settings_number(settings, KEY_GRAPHS, true)};
    decoder.joins = !settings_number_if(settings, KEY_BUG, false, decoder.graphs,
                                        "the bug is in the warm-up of a graph, and `work.graphs` is false");
    writer->kernel_us = settings_number(settings, KEY_DISPATCH_US, USUAL_DISPATCH_US);
    g_autofree Network *network = network_new(&options);
    decoder.network = network;
    network_count_layers(network, 0, model->layers, decoder.counts);
    describe(&decoder, request, &writer->header);
    allocate(&decoder);
    write_tokens(&decoder);
    writer_hold_overheads(writer, 0);
    return true;
}
