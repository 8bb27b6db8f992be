#include "sim/workload/layout.h"

#include "sim/base/text.h"

#include <math.h>

enum { USUAL_MICROBATCHES = 8, MOST_LAYER_PASSES = 1 << 22 };
// An interleaved pipeline may give the embedding, and the head and the loss, chunks of their own.
enum { MOST_EMPTY_CHUNKS = 3 };

// By default a model is split until a GPU has no more than this.
static const double USUAL_PARAMETERS_PER_GPU = 4e9;

uint32_t shared_factor(uint32_t a, uint32_t b, uint32_t most) {
    most = MIN(most, MIN(a, b));
    while (a % most || b % most)
        most--;
    return most;
}

bool layout_check_gpus(const Request *request, uint64_t each, const char *keys, GError **error) {
    return request->gpus % each == 0 ||
           fail(error, "%s is %s, which does not divide %s GPU%s; change it, or give --gpus a multiple of it", keys,
                text_count(each).text, text_count(request->gpus).text, request->gpus == 1 ? "" : "s");
}

bool layout_read_batch(const Request *request, uint32_t replicas, uint32_t unit, uint32_t *shares, GError **error) {
    uint64_t least = (uint64_t)replicas * unit;
    uint32_t batch = settings_number(request->settings, KEY_BATCH, (uint32_t)MIN(least * *shares, UINT32_MAX));
    if (!request->settings->of[KEY_BATCH].given)
        return true;
    *shares = (uint32_t)(batch / least);
    return batch % least == 0 ||
           fail(error,
                "`work.batch` is %u, which does not divide among %u replicas that take %u at a time; make it a "
                "multiple of %s",
                batch, replicas, unit, text_count(least).text);
}

static void read_degrees(Layout3d *layout, const Request *request) {
    const Model *model = request->model;
    Settings *settings = request->settings;
    NetworkOptions *network = &layout->network;
    bool tensors = request->preset.splits_tensors, stages = request->preset.splits_stages;
    uint32_t tp = tensors ? 2 : 1, pp = tensors ? 2 : stages ? NODE_GPUS : 1;
    double parameters = model_parameters(model);
    while (stages && parameters / tp / pp > USUAL_PARAMETERS_PER_GPU && pp < model->layers)
        *(tensors && tp < NODE_GPUS ? &tp : &pp) *= 2;
    // A default takes what the given degrees leave.
    network->cp = settings_number(settings, KEY_CP, 1);
    uint32_t gpus = MAX(request->gpus / network->cp, 1);
    uint32_t left = settings->of[KEY_PP].given ? MAX(gpus / settings->of[KEY_PP].number, 1) : gpus;
    network->tp = settings_number(settings, KEY_TP, model_best_tp(model, shared_factor(left, tp, tp)));
    left = MAX(gpus / network->tp, 1);
    uint32_t chunks = settings->of[KEY_INTERLEAVE].given ? settings->of[KEY_INTERLEAVE].number : 1;
    uint32_t room =
        settings->of[KEY_EP].given && model->experts > 1 ? MAX(request->gpus / settings->of[KEY_EP].number, 1) : left;
    layout->pp = settings_number(settings, KEY_PP, shared_factor(left, room, CLAMP(model->layers / chunks, 1, pp)));
    layout->interleave = settings_number_if(settings, KEY_INTERLEAVE, 1, layout->pp > 1, "there is one stage");
    layout->dp = MAX(left / layout->pp, 1);
    uint32_t ep = shared_factor(MAX(request->gpus / layout->pp, 1), model->experts,
                                request->preset.splits_experts ? NODE_GPUS : 1);
    network->ep = settings_number_if(settings, KEY_EP, ep, model->experts > 1, "the model has no experts");
}

static bool check_degrees(const Layout3d *layout, const Request *request, GError **error) {
    const Model *model = request->model;
    uint32_t tp = layout->network.tp, cp = layout->network.cp, ep = layout->network.ep,
             stage = request->gpus / layout->pp;
    const char *keys = cp > 1 ? "`work.tp` x `work.pp` x `work.cp`" : tp > 1 ? "`work.tp` x `work.pp`" : "`work.pp`";
    if (!layout_check_gpus(request, (uint64_t)tp * layout->pp * cp, keys, error) || !model_check_tp(model, tp, error))
        return false;
    bool may_be_empty = layout->interleave > 1 && 2 * layout->pp <= model->layers;
    if (layout->pp * layout->interleave > model->layers + (may_be_empty ? MOST_EMPTY_CHUNKS : 0))
        return fail(error, "`work.pp` x `work.interleave` is %u, and %s has only %u layers; lower one of them",
                    layout->pp * layout->interleave, model->name, model->layers);
    return (model->experts % ep == 0 && stage % ep == 0) ||
           fail(error, "`work.ep` is %u, which does not divide both the %u experts and the %u GPUs of a stage; try %u",
                ep, model->experts, stage, shared_factor(model->experts, stage, ep));
}

static bool read_microbatches(Layout3d *layout, const Request *request, GError **error) {
    layout->network.sequences = settings_number(request->settings, KEY_MICRO_BATCH, 1);
    layout->microbatches =
        request->preset.splits_stages || layout->pp > 1 ? (uint32_t)round_up(USUAL_MICROBATCHES, layout->pp) : 1;
    if (!layout_read_batch(request, layout->dp, layout->network.sequences, &layout->microbatches, error))
        return false;
    if ((uint64_t)layout->microbatches * request->model->layers > MOST_LAYER_PASSES)
        return fail(error,
                    "a replica has %s microbatches of %u layers, past the limit of %s in all; lower `work.batch`",
                    text_count(layout->microbatches).text, request->model->layers, text_count(MOST_LAYER_PASSES).text);
    return layout->interleave == 1 || layout->microbatches % layout->pp == 0 ||
           fail(error,
                "an interleaved pipeline takes microbatches %u at a time, and a replica has %u; make "
                "`work.batch` a multiple of %s",
                layout->pp, layout->microbatches,
                text_count((uint64_t)layout->pp * layout->dp * layout->network.sequences).text);
}

static void read_sharding(Layout3d *layout, const Request *request) {
    Settings *settings = request->settings;
    Sharding usual = request->preset.shard;
    bool stated = settings->of[KEY_SHARD].given;
    bool optimizer = settings_number_if(settings, KEY_SHARD_OPTIMIZER,
                                        (stated ? settings->of[KEY_SHARD].number : usual) != SHARD_NONE, !stated,
                                        "`work.shard` says what is sharded");
    layout->shard =
        (Sharding)settings_number(settings, KEY_SHARD, optimizer ? MAX(usual, SHARD_OPTIMIZER) : SHARD_NONE);
    layout->shard_gpus = settings_number_if(settings, KEY_SHARD_GPUS, request->gpus / layout->pp,
                                            layout->shard != SHARD_NONE, "nothing is sharded");
    // PyTorch's pipelines keep a stage's weights, and sum its gradients in place, until the last microbatch.
    bool sharded = layout->shard == SHARD_WEIGHTS;
    layout->reshards = settings_number_if(settings, KEY_RESHARD, layout->pp == 1 || layout->network.stack->megatron,
                                          sharded, "the weights are not sharded") &&
                       sharded;
    layout->overlap = settings_number(settings, KEY_OVERLAP, true);
}

static void read_methods(Layout3d *layout, const Request *request) {
    Settings *settings = request->settings;
    NetworkOptions *network = &layout->network;
    const Stack *stack = network->stack = &STACKS[settings_number(settings, KEY_STACK, request->preset.stack)];
    network->sequence = model_sequence(request->model, settings);
    network->precision = precision_read(settings);
    network->recompute = (Recompute)settings_number(settings, KEY_RECOMPUTE, RECOMPUTE_NONE);
    network->attention =
        (AttentionMethod)settings_number(settings, KEY_ATTENTION, stack->megatron ? ATTENTION_CUDNN : ATTENTION_FLASH);
    network->fused_loss = settings_number(settings, KEY_FUSED_LOSS, stack->megatron);
    network->sequence_parallel =
        settings_number_if(settings, KEY_SEQUENCE_PARALLEL, true, network->ep == 1 || network->tp == 1,
                           "experts that are shared out need each GPU of a TP group to have tokens of its own") &&
        network->tp > 1;
    network->tp_overlap = settings_number(settings, KEY_TP_OVERLAP, stack->megatron) && network->tp > 1;
    network->ep_overlap = settings_number(settings, KEY_EP_OVERLAP, request->preset.ep_overlap) && network->ep > 1;
    network->imbalance = settings_number_if(settings, KEY_IMBALANCE, 0, network->ep > 1, "no experts are shared out");
    layout->gradient_bytes =
        settings_number(settings, KEY_GRADS, stack->megatron) ? network->precision.bytes : sizeof(float);
    layout->kernel_us = settings_number(settings, KEY_DISPATCH_US, stack->kernel_us);
}

static bool check_context(const NetworkOptions *network, GError **error) {
    if (network->cp > 1 && network->attention == ATTENTION_PLAIN)
        return fail(error, "`work.cp` needs a fused attention kernel; make `work.attention` flash or cudnn");
    return network->sequence % network->cp == 0 ||
           fail(error, "`work.cp` is %u, which does not divide the %s tokens of a sequence; change it, or `work.seq`",
                network->cp, text_count(network->sequence).text);
}

// Frameworks on PyTorch count the head as some layers when they cut a model into stages.
static void make_room_for_head(Layout3d *layout) {
    const Model *model = layout->network.model;
    uint32_t chunks = MAX(layout->pp * layout->interleave, 1), even = model->layers / chunks;
    double head = model_head_layers(model, layout->network.sequence);
    double last = fmax(round((model->layers + head) / chunks - head), 1);
    layout->last_layers = chunks > 1 && !layout->network.stack->megatron && last < even ? (uint32_t)last : 0;
}

static void write_title(const Layout3d *layout, const Request *request, WorkloadHeader *header) {
    const NetworkOptions *network = &layout->network;
    bool replicas_only = network->tp * network->cp * layout->pp * network->ep == 1;
    g_autoptr(GString) title = g_string_new(NULL);
    g_string_printf(title, "%s of %s (", request->name, request->model->name);
    const struct {
        const char *name;
        uint32_t degree;
    } degrees[] = {{"TP", network->tp},
                   {"CP", network->cp},
                   {"PP", layout->pp},
                   {"interleave", layout->interleave},
                   {layout->shard == SHARD_WEIGHTS ? "FSDP" : "DP", replicas_only ? 1 : layout->dp},
                   {"EP", network->ep}};
    for (size_t i = 0; i < G_N_ELEMENTS(degrees); i++)
        if (degrees[i].degree > 1)
            g_string_append_printf(title, "%s %u, ", degrees[i].name, degrees[i].degree);
    g_snprintf(header->title, sizeof header->title, "%s%u microbatch%s of %u x %s tokens, %s)", title->str,
               layout->microbatches, layout->microbatches == 1 ? "" : "es", network->sequences,
               text_count(network->sequence).text, WORK_KEYS[KEY_STACK].words[network->stack - STACKS]);
}

static void describe(const Layout3d *layout, const Request *request, WorkloadHeader *header) {
    const NetworkOptions *network = &layout->network;
    write_title(layout, request, header);
    header->tokens = (double)layout->dp * layout->microbatches * network->sequences * network->sequence;
    header->model_flops = 3 * header->tokens * model_flops(request->model, network->sequence, false);
    header->dtype = network->precision.matmul;
    if (request->model->experts > 1)
        header->assumes = network->imbalance ? "every GPU's experts take as long as the busiest one's"
                                             : "the router gives every expert as many tokens";
    header->any_ranks = !request->preset.splits_stages && !request->preset.splits_experts &&
                        layout->dp == request->gpus && layout->dp > 1 && network->ep == 1 &&
                        layout->shard == SHARD_NONE && !request->settings->of[KEY_BATCH].given;
}

bool layout_read(Layout3d *layout, const Request *request, WorkloadHeader *header, GError **error) {
    *layout = (Layout3d){.network.model = request->model};
    read_degrees(layout, request);
    if (!check_degrees(layout, request, error) || !read_microbatches(layout, request, error))
        return false;
    read_methods(layout, request);
    read_sharding(layout, request);
    make_room_for_head(layout);
    describe(layout, request, header);
    return check_context(&layout->network, error);
}

// Where the chunks do not divide the layers, the longer ones stand in the middle. Beside a short last chunk they stand
// at the end, where the fewest microbatches wait.
uint32_t layout_first_layer(const Layout3d *layout, uint32_t place) {
    uint32_t chunks = layout->pp * layout->interleave, layers = layout->network.model->layers;
    if (place == chunks)
        return layers;
    chunks -= layout->last_layers > 0;
    layers -= layout->last_layers;
    uint32_t longer = layers % chunks, first = (chunks - longer) / (layout->last_layers ? 1 : 2);
    return place * (layers / chunks) + CLAMP(place, first, first + longer) - first;
}
