// The backward pass is the steps in reverse, each replaced by its derivative. The named tensors are those of the layer
// being worked on, and `saved activations` stands for the copies that wait for their backward pass.
#include "sim/workload/passes.h"

#include "sim/base/text.h"

#include <string.h>

enum { HALVES = 2 };

static const char TP_STREAM[] = "tp", EP_STREAM[] = "ep";

typedef struct {
    Writer *writer;
    const Network *network;
    const Parameters *parameters;
    PassDirection direction;
    uint32_t piece, pieces; // which share of the tokens it works on
    BufferPart saved;       // what its norms write in the forward pass, and read in the backward pass
} Pass;

static BufferPart piece_of(const Pass *pass, BufferPart part) {
    double bytes = part.bytes / pass->pieces;
    return buffer_part_slice(part, pass->piece * bytes, bytes);
}

static BufferPart value(const Pass *pass, Tensor tensor) {
    BufferPart part = piece_of(pass, pass->network->values[tensor]);
    return tensor == TENSOR_CACHE ? buffer_part_moving(part, part.bytes / pass->network->options.model->layers) : part;
}

static BufferPart gradient(const Pass *pass, Tensor tensor) {
    return piece_of(pass, pass->network->gradients[tensor]);
}

static ShortText label(const BlockStep *step, const char *suffix) {
    return text_format("%s%s", step->name, suffix);
}

// Only the weights' matmuls run in fp8.
static void launch(const Pass *pass, const BlockStep *step, const char *suffix, Kernel kernel) {
    const Precision *precision = &pass->network->options.precision;
    ShortText name = label(step, suffix);
    kernel.name = name.text;
    kernel.flops /= pass->pieces;
    kernel.dtype = step->kind == STEP_MATMUL || precision->matmul != DTYPE_FP8 ? precision->matmul : precision->storage;
    writer_kernel(pass->writer, pass->writer->stream, &kernel);
}

static BufferPart weights(const Pass *pass, const BlockStep *step) {
    return step->weight_bytes > 0 ? buffer_part_moving(pass->parameters->weights[step->pool], step->weight_bytes)
                                  : (BufferPart){0};
}

static bool is_same(BufferPart a, BufferPart b) {
    return strcmp(a.buffer, b.buffer) == 0;
}

static void tp_gather(const Pass *pass, const char *stream, ShortText name, BufferPart from, BufferPart to) {
    if (!is_same(from, to))
        writer_collective(pass->writer, stream, OP_ALL_GATHER, name.text, pass->network->tp, from, to);
}

static void tp_sum(const Pass *pass, const char *stream, ShortText name, BufferPart from, BufferPart to) {
    writer_collective(pass->writer, stream, is_same(from, to) ? OP_ALL_REDUCE : OP_REDUCE_SCATTER, name.text,
                      pass->network->tp, from, to);
}

static void step_forward(const Pass *pass, const BlockStep *step) {
    BufferPart in = value(pass, step->in), out = value(pass, step->out);
    if (step->out == TENSOR_CACHE)
        out.traffic /= pass->network->options.sequence;
    if (step->kind == STEP_GATHER)
        tp_gather(pass, pass->writer->stream, label(step, ""), in, out);
    else if (step->kind == STEP_SUM)
        tp_sum(pass, pass->writer->stream, label(step, ""), in, out);
    else
        launch(pass, step, "",
               (Kernel){.flops = step->flops,
                        .reads = {in, value(pass, step->also), weights(pass, step)},
                        .writes = {out, step->out == TENSOR_NORMED ? pass->saved : (BufferPart){0}}});
}

static void input_gradient(const Pass *pass, const BlockStep *step) {
    launch(pass, step, " dgrad",
           (Kernel){.flops = step->flops,
                    .reads = {gradient(pass, step->out), weights(pass, step)},
                    .writes = {gradient(pass, step->in)}});
}

// It adds to what the gradients hold.
static void weight_gradient(const Pass *pass, const BlockStep *step) {
    BufferPart sums = buffer_part_moving(pass->parameters->gradients[step->pool], step->weight_bytes);
    launch(pass, step, " wgrad",
           (Kernel){.flops = step->flops,
                    .reads = {gradient(pass, step->out), value(pass, step->in), sums},
                    .writes = {sums}});
}

// A matmul and the gather before it. The input, which was saved in pieces, is gathered again beside the first kernel,
// and the input's gradient is summed beside the second.
static void gathered_matmul_backward(const Pass *pass, const BlockStep *gather, const BlockStep *matmul) {
    Writer *writer = pass->writer;
    bool in_pieces = pass->network->options.sequence_parallel;
    if (in_pieces) {
        writer_order(writer, writer->stream, TP_STREAM, "input wanted");
        tp_gather(pass, TP_STREAM, label(gather, " again"), value(pass, gather->in), value(pass, gather->out));
        writer_record(writer, TP_STREAM, "input gathered");
    }
    input_gradient(pass, matmul);
    writer_order(writer, writer->stream, TP_STREAM, "dgrad done");
    tp_sum(pass, TP_STREAM, label(gather, " backward"), gradient(pass, gather->out), gradient(pass, gather->in));
    if (in_pieces)
        writer_wait(writer, writer->stream, "input gathered");
    weight_gradient(pass, matmul);
    writer_order(writer, TP_STREAM, writer->stream, "dgrad summed");
}

// A fused attention kernel computes the scores again, so it has five matmuls for the forward pass's two.
static void step_backward(const Pass *pass, const BlockStep *step) {
    BufferPart in = gradient(pass, step->in), out = gradient(pass, step->out);
    if (step->kind == STEP_GATHER) {
        tp_sum(pass, pass->writer->stream, label(step, " backward"), out, in);
    } else if (step->kind == STEP_SUM) {
        tp_gather(pass, pass->writer->stream, label(step, " backward"), out, in);
    } else if (step->kind == STEP_MATMUL || step->kind == STEP_LOOKUP) {
        if (step->kind == STEP_MATMUL)
            input_gradient(pass, step);
        weight_gradient(pass, step);
    } else {
        launch(
            pass, step, " backward",
            (Kernel){.flops = step->flops * (pass->network->options.plain_attention ? 2 : 2.5),
                     .reads = {out, value(pass, step->in), step->out == TENSOR_NORMED ? pass->saved : (BufferPart){0}},
                     .writes = {in}});
    }
}

static void play(const Pass *pass, const BlockStep *step) {
    (pass->direction == FORWARD ? step_forward : step_backward)(pass, step);
}

static void exchange(const Pass *pass, const BlockStep *step) {
    bool forward = pass->direction == FORWARD;
    writer_collective(pass->writer, EP_STREAM, OP_ALL_TO_ALL, label(step, forward ? "" : " backward").text,
                      pass->network->ep, forward ? value(pass, step->in) : gradient(pass, step->out),
                      forward ? value(pass, step->out) : gradient(pass, step->in));
}

// The tokens go in two halves, so that one travels while the experts work on the other. Returns the last step.
static const BlockStep *play_experts(const Pass *pass, const BlockStep *first, int stride) {
    static const char *const arrived[HALVES] = {"first half arrived", "second half arrived"};
    Writer *writer = pass->writer;
    Pass half = *pass;
    half.pieces = HALVES;
    writer_order(writer, writer->stream, EP_STREAM, "tokens routed");
    for (half.piece = 0; half.piece < HALVES; half.piece++) {
        exchange(&half, first);
        writer_record(writer, EP_STREAM, arrived[half.piece]);
    }
    const BlockStep *step = first;
    for (half.piece = 0; half.piece < HALVES; half.piece++) {
        writer_wait(writer, writer->stream, arrived[half.piece]);
        for (step = first + stride; step->kind != STEP_DISPATCH && step->kind != STEP_COMBINE; step += stride)
            play(&half, step);
        writer_order(writer, writer->stream, EP_STREAM, "experts done");
        exchange(&half, step);
    }
    writer_order(writer, EP_STREAM, writer->stream, "tokens returned");
    return step;
}

static void block_forward(const Pass *pass, const Block *block) {
    for (const BlockStep *step = block->steps; step < block->steps + block->count; step++) {
        if (step->kind == STEP_DISPATCH)
            step = play_experts(pass, step, 1);
        else
            step_forward(pass, step);
    }
}

static void block_backward(const Pass *pass, const Block *block) {
    for (const BlockStep *end = block->steps + block->count; end > block->steps;) {
        const BlockStep *step = --end;
        if (step->kind == STEP_COMBINE)
            end = play_experts(pass, step, -1);
        else if (step->kind == STEP_MATMUL && step[-1].kind == STEP_GATHER && pass->network->tp.size > 1)
            gathered_matmul_backward(pass, --end, step);
        else
            step_backward(pass, step);
    }
}

static void recompute(const Pass *pass, const Block *block) {
    Pass again = *pass;
    again.direction = FORWARD;
    again.saved = (BufferPart){0};
    if (pass->network->options.recompute == RECOMPUTE_FULL)
        block_forward(&again, block);
    for (uint32_t i = 0; i < block->count && pass->network->options.recompute == RECOMPUTE_SELECTIVE; i++)
        if (block->steps[i].selective)
            step_forward(&again, &block->steps[i]);
}

void pass_write(Writer *writer, const Network *network, PassDirection direction, BlockKind kind, uint32_t count,
                const Parameters *parameters) {
    const Pass pass = {writer, network, parameters, direction, 0, 1, buffer_part_moving(network->saved, 0)};
    const Block *block = &network->blocks[kind];
    writer_repeat(writer, "layers", count);
    if (direction == BACKWARD && kind == BLOCK_LAYER)
        recompute(&pass, block);
    (direction == FORWARD ? block_forward : block_backward)(&pass, block);
    writer_end(writer, count);
}

double optimizer_bytes(const Network *network) {
    return network->weight_bytes < 4 ? 12 : 8;
}

void optimizer_measure(Writer *writer, BufferPart gradients, BufferPart norm) {
    writer_kernel(writer, writer->stream, &(Kernel){"grad norm", .reads = {gradients, norm}, .writes = {norm}});
}

void optimizer_update(Writer *writer, BufferPart gradients, BufferPart norm, BufferPart state, BufferPart weights) {
    writer_kernel(writer, writer->stream,
                  &(Kernel){"adam", .reads = {gradients, norm, state}, .writes = {state, weights}});
}
