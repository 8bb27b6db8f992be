#include "sim/workload/layout.h"

#include "sim/base/text.h"

enum { USUAL_MICROBATCHES = 8, MOST_LAYER_PASSES = 1 << 22 };

// By default a model is split until a GPU has no more than this.
static const double USUAL_PARAMETERS_PER_GPU = 4e9;

uint32_t shared_factor(uint32_t a, uint32_t b, uint32_t most) {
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
    bool tensors = request->splits & SPLITS_TENSORS;
    uint32_t tp = tensors ? 2 : 1, pp = tensors ? 2 : NODE_GPUS;
    while (model_parameters(model) / tp / pp > USUAL_PARAMETERS_PER_GPU && pp < model->layers)
        *(tensors && tp < NODE_GPUS ? &tp : &pp) *= 2;
    // A default takes what the given degrees leave.
    uint32_t left = request->gpus;
    if (request->splits & SPLITS_STAGES && settings->of[KEY_PP].given)
        left = MAX(left / settings->of[KEY_PP].number, 1);
    tp = tensors ? settings_number(settings, KEY_TP, model_best_tp(model, shared_factor(left, tp, tp))) : 1;
    left = MAX(request->gpus / tp, 1);
    layout->pp = layout->interleave = 1;
    if (request->splits & SPLITS_STAGES) {
        uint32_t chunks = settings->of[KEY_INTERLEAVE].given ? settings->of[KEY_INTERLEAVE].number : 1;
        layout->pp = settings_number(settings, KEY_PP, shared_factor(left, left, CLAMP(model->layers / chunks, 1, pp)));
        layout->interleave = settings_number_if(settings, KEY_INTERLEAVE, 1, layout->pp > 1, "there is one stage");
    }
    layout->dp = MAX(left / layout->pp, 1);
    layout->network.tp = tp;
    layout->network.ep = 1;
    if (request->splits & SPLITS_EXPERTS)
        layout->network.ep = settings_number_if(settings, KEY_EP, shared_factor(layout->dp, model->experts, NODE_GPUS),
                                                model->experts > 1, "the model has no experts");
}

static bool check_degrees(const Layout3d *layout, const Request *request, GError **error) {
    const Model *model = request->model;
    uint32_t tp = layout->network.tp, ep = layout->network.ep;
    const char *keys = request->splits & SPLITS_TENSORS ? "`work.tp` x `work.pp`" : "`work.pp`";
    if (!layout_check_gpus(request, (uint64_t)tp * layout->pp, keys, error) || !model_check_tp(model, tp, error))
        return false;
    if (layout->pp * layout->interleave > model->layers)
        return fail(error, "`work.pp` x `work.interleave` is %u, and %s has only %u layers; lower one of them",
                    layout->pp * layout->interleave, model->name, model->layers);
    return (model->experts % ep == 0 && layout->dp % ep == 0) ||
           fail(error, "`work.ep` is %u, which does not divide both the %u experts and the %u replicas; try %u", ep,
                model->experts, layout->dp, shared_factor(model->experts, layout->dp, ep));
}

static bool read_microbatches(Layout3d *layout, const Request *request, GError **error) {
    layout->network.sequences = settings_number(request->settings, KEY_MICRO_BATCH, 1);
    layout->microbatches = request->splits & SPLITS_STAGES ? (uint32_t)round_up(USUAL_MICROBATCHES, layout->pp) : 1;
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

static void read_methods(Layout3d *layout, const Request *request) {
    Settings *settings = request->settings;
    NetworkOptions *network = &layout->network;
    network->sequence = model_sequence(request->model, settings);
    network->precision = precision_read(settings);
    network->recompute = (Recompute)settings_number(settings, KEY_RECOMPUTE, RECOMPUTE_NONE);
    network->plain_attention = settings_number(settings, KEY_ATTENTION, false);
    if (request->splits & SPLITS_TENSORS)
        network->sequence_parallel = settings_number(settings, KEY_SEQUENCE_PARALLEL, true) && network->tp > 1;
    if (request->splits & SPLITS_WEIGHTS)
        return;
    layout->shard_optimizer = settings_number(settings, KEY_SHARD_OPTIMIZER, !!(request->splits & SPLITS_OPTIMIZER));
    layout->overlap = settings_number(settings, KEY_OVERLAP, true) && layout->dp > 1;
}

static void describe(const Layout3d *layout, const Request *request, WorkloadHeader *header) {
    const NetworkOptions *network = &layout->network;
    bool replicas_only = network->tp * layout->pp * network->ep == 1;
    g_autoptr(GString) title = g_string_new(NULL);
    g_string_printf(title, "%s of %s (", request->name, request->model->name);
    const struct {
        const char *name;
        uint32_t degree;
    } degrees[] = {{"TP", network->tp},
                   {"PP", layout->pp},
                   {"interleave", layout->interleave},
                   {"DP", replicas_only ? 1 : layout->dp},
                   {"EP", network->ep}};
    for (size_t i = 0; i < G_N_ELEMENTS(degrees); i++)
        if (degrees[i].degree > 1)
            g_string_append_printf(title, "%s %u, ", degrees[i].name, degrees[i].degree);
    g_snprintf(header->title, sizeof header->title, "%s%u microbatch%s of %u x %s tokens)", title->str,
               layout->microbatches, layout->microbatches == 1 ? "" : "es", network->sequences,
               text_count(network->sequence).text);
    header->tokens = (double)layout->dp * layout->microbatches * network->sequences * network->sequence;
    header->model_flops = 3 * header->tokens * model_flops(request->model, network->sequence / 2.0);
    header->dtype = network->precision.matmul;
    header->assumes = request->model->experts > 1 ? "the router gives every expert as many tokens" : NULL;
    header->any_ranks =
        !request->splits && layout->dp > 1 && !layout->shard_optimizer && !request->settings->of[KEY_BATCH].given;
}

bool layout_read(Layout3d *layout, const Request *request, WorkloadHeader *header, GError **error) {
    *layout = (Layout3d){.network.model = request->model};
    read_degrees(layout, request);
    if (!check_degrees(layout, request, error) || !read_microbatches(layout, request, error))
        return false;
    read_methods(layout, request);
    describe(layout, request, header);
    return true;
}

uint32_t layout_layers(const Layout3d *layout, uint32_t stage, uint32_t chunk) {
    uint32_t chunks = layout->pp * layout->interleave, layers = layout->network.model->layers;
    uint32_t index = chunk * layout->pp + stage, longer = layers % chunks, first = (chunks - longer) / 2;
    return layers / chunks + (index >= first && index < first + longer);
}
