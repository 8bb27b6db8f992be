// The split is Megatron's: the first matmul of attention and of the MLP by columns, the second by rows, and the
// embedding and the head by vocabulary. Sizes that a group does not divide are padded.
#include "sim/workload/network.h"

#include <math.h>

static const struct {
    const char *value, *gradient;
} NAMES[TENSOR_COUNT] = {
#define NAMED(name)                                                                                                    \
    { name, name " grad" }
    [TENSOR_HIDDEN] = NAMED("hidden"),
    [TENSOR_NORMED] = NAMED("normed"),
    [TENSOR_GATHERED] = NAMED("gathered"),
    [TENSOR_QKV] = NAMED("qkv"),
    [TENSOR_SCORES] = NAMED("scores"),
    [TENSOR_PROBABILITIES] = NAMED("probabilities"),
    [TENSOR_CONTEXT] = NAMED("context"),
    [TENSOR_ROUTES] = NAMED("routes"),
    [TENSOR_DISPATCHED] = NAMED("dispatched"),
    [TENSOR_ARRIVED] = NAMED("expert input"),
    [TENSOR_UP] = NAMED("up"),
    [TENSOR_ACTIVATED] = NAMED("activated"),
    [TENSOR_DEPARTING] = NAMED("expert output"),
    [TENSOR_RETURNED] = NAMED("returned"),
    [TENSOR_PARTIAL] = NAMED("partial"),
    [TENSOR_SUMMED] = NAMED("summed"),
    [TENSOR_CACHE] = {"kv", NULL},
    [TENSOR_TOKENS] = {"tokens", NULL},
    [TENSOR_LOGITS] = NAMED("logits"),
    [TENSOR_LOSS] = NAMED("loss"),
};

// One GPU's sizes, in elements.
typedef struct {
    double tokens, routed; // rows in a pass, and in its MLP
    double hidden, heads, query, key, ffn, vocab;
} Sizes;

double round_up(double value, double multiple) {
    return ceil(value / multiple) * multiple;
}

Precision precision_read(Settings *settings) {
    static const Precision by_word[] = {{DTYPE_BF16, DTYPE_BF16, 2},
                                        {DTYPE_FP16, DTYPE_FP16, 2},
                                        {DTYPE_FP8, DTYPE_BF16, 2},
                                        {DTYPE_TF32, DTYPE_FP32, 4},
                                        {DTYPE_FP32, DTYPE_FP32, 4}};
    return by_word[settings_number(settings, KEY_DTYPE, 0)];
}

static Sizes sizes_of(const NetworkOptions *options) {
    const Model *model = options->model;
    double tp = options->tp, tokens = (double)options->sequences * (options->decoding ? 1 : options->sequence);
    return (Sizes){.tokens = tokens,
                   .routed = round_up(tokens * model->top_k, options->ep > 1 ? 2 * options->ep : 1),
                   .hidden = model->hidden,
                   .heads = model->heads / tp,
                   .query = model->heads / tp * model->head_size,
                   .key = ceil(model->kv_heads / tp) * model->head_size,
                   .ffn = ceil(model->ffn / tp),
                   .vocab = ceil(model->vocab / tp)};
}

static void size_tensors(Network *network, const Sizes *sizes) {
    const NetworkOptions *options = &network->options;
    const Model *model = options->model;
    double *bytes = network->bytes, element = options->precision.bytes, row = sizes->tokens * element;
    double whole = round_up(sizes->tokens * sizes->hidden, options->tp) * element;
    bytes[TENSOR_GATHERED] = bytes[TENSOR_PARTIAL] = whole;
    bytes[TENSOR_HIDDEN] = bytes[TENSOR_NORMED] = bytes[TENSOR_SUMMED] =
        options->sequence_parallel ? whole / options->tp : whole;
    bytes[TENSOR_QKV] = row * (sizes->query + 2 * sizes->key);
    bytes[TENSOR_CONTEXT] = row * sizes->query;
    bytes[TENSOR_ACTIVATED] = sizes->routed * sizes->ffn * element;
    bytes[TENSOR_UP] = bytes[TENSOR_ACTIVATED] * (model->gated ? 2 : 1);
    bytes[TENSOR_TOKENS] = sizes->tokens * 8;
    bytes[TENSOR_LOGITS] = row * sizes->vocab;
    if (options->decoding)
        bytes[TENSOR_CACHE] = row * options->sequence * 2 * sizes->key * model->layers;
    else
        bytes[TENSOR_LOSS] = sizes->tokens * 4;
    if (options->plain_attention)
        bytes[TENSOR_SCORES] = bytes[TENSOR_PROBABILITIES] = row * sizes->heads * options->sequence;
    if (model->experts > 1) {
        bytes[TENSOR_ROUTES] = row * model->experts;
        bytes[TENSOR_DISPATCHED] = bytes[TENSOR_ARRIVED] = bytes[TENSOR_DEPARTING] = bytes[TENSOR_RETURNED] =
            sizes->routed * sizes->hidden * element;
    }
    if (!options->sequence_parallel) {
        network->same[TENSOR_GATHERED] = TENSOR_NORMED;
        network->same[TENSOR_SUMMED] = TENSOR_PARTIAL;
    }
    if (options->ep == 1) {
        network->same[TENSOR_ARRIVED] = TENSOR_DISPATCHED;
        network->same[TENSOR_RETURNED] = TENSOR_DEPARTING;
    }
}

static double saved_bytes(const Network *network) {
    const double *bytes = network->bytes;
    if (network->options.recompute == RECOMPUTE_FULL)
        return bytes[TENSOR_HIDDEN];
    double scores = network->options.recompute ? 0 : bytes[TENSOR_SCORES] + bytes[TENSOR_PROBABILITIES];
    return 2 * (bytes[TENSOR_HIDDEN] + bytes[TENSOR_NORMED]) + bytes[TENSOR_QKV] + scores + bytes[TENSOR_CONTEXT] +
           bytes[TENSOR_ROUTES] + bytes[TENSOR_ARRIVED] + bytes[TENSOR_UP] + bytes[TENSOR_ACTIVATED] +
           bytes[TENSOR_RETURNED];
}

static BlockStep *add(Block *block, StepKind kind, const char *name, Tensor in, Tensor out) {
    block->steps[block->count] = (BlockStep){.kind = kind, .name = name, .in = in, .out = out};
    return &block->steps[block->count++];
}

// Each of `rows` rows meets one of `copies` matrices.
typedef struct {
    double rows, matrix, copies;
    ParameterPool pool;
} Product;

static void add_matmul(const Network *network, Block *block, const char *name, Tensor in, Tensor out, Product product) {
    BlockStep *step = add(block, STEP_MATMUL, name, in, out);
    step->flops = 2 * product.rows * product.matrix;
    step->weight_bytes = MIN(product.copies, product.rows) * product.matrix * network->weight_bytes;
    step->pool = product.pool;
    block->parameters[product.pool] += product.copies * product.matrix;
}

static Product dense(const Sizes *sizes, double columns) {
    return (Product){sizes->tokens, sizes->hidden * columns, 1, POOL_COMMON};
}

static void add_attention_step(Block *block, BlockStep step) {
    step.selective = true;
    block->steps[block->count++] = step;
}

// A fused kernel skips the half of the scores that the causal mask hides.
static void add_attention_core(const NetworkOptions *options, Block *block, const Sizes *sizes) {
    double flops = 2 * sizes->tokens * options->sequence * sizes->query;
    if (options->decoding) {
        add(block, STEP_POINTWISE, "append to cache", TENSOR_QKV, TENSOR_CACHE);
        add_attention_step(block, (BlockStep){STEP_ATTENTION, "attention", TENSOR_QKV, TENSOR_CONTEXT, TENSOR_CACHE,
                                              .flops = 2 * flops});
    } else if (options->plain_attention) {
        add_attention_step(block, (BlockStep){STEP_ATTENTION, "scores", TENSOR_QKV, TENSOR_SCORES, .flops = flops});
        add_attention_step(block, (BlockStep){STEP_POINTWISE, "softmax", TENSOR_SCORES, .out = TENSOR_PROBABILITIES});
        add_attention_step(block, (BlockStep){STEP_ATTENTION, "context", TENSOR_PROBABILITIES, TENSOR_CONTEXT,
                                              TENSOR_QKV, .flops = flops});
    } else {
        add_attention_step(block, (BlockStep){STEP_ATTENTION, "attention", TENSOR_QKV, TENSOR_CONTEXT, .flops = flops});
    }
}

static void add_attention(const Network *network, Block *block, const Sizes *sizes) {
    add(block, STEP_POINTWISE, "attention norm", TENSOR_HIDDEN, TENSOR_NORMED);
    add(block, STEP_GATHER, "attention input", TENSOR_NORMED, TENSOR_GATHERED);
    add_matmul(network, block, "qkv", TENSOR_GATHERED, TENSOR_QKV, dense(sizes, sizes->query + 2 * sizes->key));
    add(block, STEP_POINTWISE, network->options.model->gated ? "rotary" : "split heads", TENSOR_QKV, TENSOR_QKV);
    add_attention_core(&network->options, block, sizes);
    add_matmul(network, block, "attention out", TENSOR_CONTEXT, TENSOR_PARTIAL, dense(sizes, sizes->query));
    add(block, STEP_SUM, "attention sum", TENSOR_PARTIAL, TENSOR_SUMMED);
    add(block, STEP_POINTWISE, "attention residual", TENSOR_SUMMED, TENSOR_HIDDEN)->also = TENSOR_HIDDEN;
}

static void add_feed_forward(const Network *network, Block *block, const Sizes *sizes, Tensor in, Tensor out) {
    const NetworkOptions *options = &network->options;
    Product down = {sizes->routed, sizes->hidden * sizes->ffn, (double)options->model->experts / options->ep,
                    options->ep > 1 ? POOL_EXPERTS : POOL_COMMON};
    Product up = down;
    up.matrix *= options->model->gated ? 2 : 1;
    add_matmul(network, block, "mlp up", in, TENSOR_UP, up);
    add(block, STEP_POINTWISE, "activation", TENSOR_UP, TENSOR_ACTIVATED);
    add_matmul(network, block, "mlp down", TENSOR_ACTIVATED, out, down);
}

static void add_experts(const Network *network, Block *block, const Sizes *sizes) {
    add_matmul(network, block, "router", TENSOR_GATHERED, TENSOR_ROUTES, dense(sizes, network->options.model->experts));
    add(block, STEP_POINTWISE, "permute", TENSOR_GATHERED, TENSOR_DISPATCHED)->also = TENSOR_ROUTES;
    if (network->options.ep > 1)
        add(block, STEP_DISPATCH, "dispatch", TENSOR_DISPATCHED, TENSOR_ARRIVED);
    add_feed_forward(network, block, sizes, TENSOR_ARRIVED, TENSOR_DEPARTING);
    if (network->options.ep > 1)
        add(block, STEP_COMBINE, "combine", TENSOR_DEPARTING, TENSOR_RETURNED);
    add(block, STEP_POINTWISE, "unpermute", TENSOR_RETURNED, TENSOR_PARTIAL)->also = TENSOR_ROUTES;
}

static void add_mlp(const Network *network, Block *block, const Sizes *sizes) {
    add(block, STEP_POINTWISE, "mlp norm", TENSOR_HIDDEN, TENSOR_NORMED);
    add(block, STEP_GATHER, "mlp input", TENSOR_NORMED, TENSOR_GATHERED);
    if (network->options.model->experts > 1)
        add_experts(network, block, sizes);
    else
        add_feed_forward(network, block, sizes, TENSOR_GATHERED, TENSOR_PARTIAL);
    add(block, STEP_SUM, "mlp sum", TENSOR_PARTIAL, TENSOR_SUMMED);
    add(block, STEP_POINTWISE, "mlp residual", TENSOR_SUMMED, TENSOR_HIDDEN)->also = TENSOR_HIDDEN;
}

static void add_embedding(const Network *network, Block *block, const Sizes *sizes) {
    add(block, STEP_LOOKUP, "embedding", TENSOR_TOKENS, TENSOR_PARTIAL)->weight_bytes =
        sizes->tokens * sizes->hidden * network->weight_bytes;
    block->parameters[POOL_COMMON] = sizes->vocab * sizes->hidden;
    add(block, STEP_SUM, "embedding sum", TENSOR_PARTIAL, TENSOR_SUMMED);
    add(block, STEP_POINTWISE, "embedding out", TENSOR_SUMMED, TENSOR_HIDDEN);
}

static void add_head(const Network *network, Block *block, const Sizes *sizes) {
    add(block, STEP_POINTWISE, "final norm", TENSOR_HIDDEN, TENSOR_NORMED);
    add(block, STEP_GATHER, "lm_head input", TENSOR_NORMED, TENSOR_GATHERED);
    add_matmul(network, block, "lm_head", TENSOR_GATHERED, TENSOR_LOGITS, dense(sizes, sizes->vocab));
    if (network->options.decoding)
        return;
    add(block, STEP_POINTWISE, "cross entropy", TENSOR_LOGITS, TENSOR_LOSS)->also = TENSOR_TOKENS;
    add(block, STEP_SUM, "loss sum", TENSOR_LOSS, TENSOR_LOSS);
}

void network_init(Network *network, const NetworkOptions *options) {
    bool narrow = options->decoding && options->precision.matmul == DTYPE_FP8;
    *network = (Network){.options = *options,
                         .tp = {"tp", options->tp, 1},
                         .ep = {"ep", options->ep, options->tp},
                         .weight_bytes = narrow ? 1 : options->precision.bytes};
    Sizes sizes = sizes_of(options);
    size_tensors(network, &sizes);
    network->saved_bytes = saved_bytes(network);
    add_embedding(network, &network->blocks[BLOCK_EMBEDDING], &sizes);
    add_attention(network, &network->blocks[BLOCK_LAYER], &sizes);
    add_mlp(network, &network->blocks[BLOCK_LAYER], &sizes);
    add_head(network, &network->blocks[BLOCK_HEAD], &sizes);
}

void network_place(Network *network, Writer *writer, bool embedding, bool head, double layers) {
    writer->payload = network->options.precision.storage;
    writer_declare(writer, network->tp);
    writer_declare(writer, network->ep);
    for (Tensor tensor = TENSOR_HIDDEN; tensor < TENSOR_COUNT; tensor++) {
        bool held = tensor < TENSOR_TOKENS || head || (tensor == TENSOR_TOKENS && embedding);
        bool has_gradient = NAMES[tensor].gradient && !network->options.decoding;
        double bytes = held ? network->bytes[tensor] : 0;
        Tensor same = network->same[tensor];
        network->values[tensor] = same ? network->values[same] : writer_alloc(writer, NAMES[tensor].value, bytes);
        network->gradients[tensor] =
            same ? network->gradients[same] : writer_alloc(writer, NAMES[tensor].gradient, has_gradient ? bytes : 0);
    }
    network->saved = writer_alloc(writer, "saved activations", layers * network->saved_bytes);
}
