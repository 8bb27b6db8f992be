// The three programs of openxla/xla#19555. A is split by rows and B by columns, and each GPU makes its columns of
// C = A B: after an all-gather of A, or shard by shard while the next shard comes round a ring.
#include "sim/workload/generators.h"

#include <math.h>

typedef enum { FORM_ALL_GATHER, FORM_UNROLLED, FORM_LOOP } Form;
typedef enum { PROTOCOL_NCCL, PROTOCOL_MEMCPY, PROTOCOL_READY, PROTOCOL_READY_DONE } RingProtocol;

// The report's shapes, on each of its GPUs.
enum { USUAL_M = 4096, USUAL_K = 12288, USUAL_N = 8192 };

static const char COMM_STREAM[] = "comm";

typedef struct {
    Writer *writer;
    RingProtocol protocol;
    double m, n, k; // of one shard
    BufferPart a, b, c;
    BufferPart gathered;           // all of A
    BufferPart shards[2], product; // the ring's double buffer, and one shard's rows of C
    BufferPart index;              // the loop's counter
} Matmul;

static void multiply(const Matmul *matmul, BufferPart rows, BufferPart product) {
    KernelShape shape = {SHAPE_MATMUL, .m = matmul->m * (rows.bytes / matmul->a.bytes), matmul->n, matmul->k,
                         LAYOUT_NN};
    writer_kernel(
        matmul->writer, NULL,
        &(Kernel){"gemm", matmul->writer->header.dtype, .reads = {rows, matmul->b}, .writes = {product}, shape});
}

static void permute(const Matmul *matmul, BufferPart from, BufferPart to) {
    Writer *writer = matmul->writer;
    if (matmul->protocol == PROTOCOL_NCCL) {
        writer_call(writer, (OpRecord){.kind = OP_GROUP_START});
        writer_transfer(writer, COMM_STREAM, true, "permute", from, 1);
        writer_transfer(writer, COMM_STREAM, false, "permute", to, -1);
        writer_call(writer, (OpRecord){.kind = OP_GROUP_END});
        return;
    }
    if (matmul->protocol != PROTOCOL_MEMCPY)
        writer_handshake(writer, COMM_STREAM, "ready", -1);
    writer_copy(writer, COMM_STREAM, "permute", from, to, 1);
    if (matmul->protocol == PROTOCOL_READY_DONE)
        writer_handshake(writer, COMM_STREAM, "copied", 1);
}

// Blocks of C are numbered from the GPU's own. A loop's counter picks the block, so there it may be any.
static void write_turn(const Matmul *matmul, uint32_t turn) {
    Writer *writer = matmul->writer;
    BufferPart shard = turn ? matmul->shards[(turn - 1) % 2] : matmul->a;
    double block = matmul->product.bytes;
    bool passes_on = turn + 1 < writer->ranks;
    if (passes_on) {
        writer_order(writer, NULL, COMM_STREAM, "fork");
        permute(matmul, shard, matmul->shards[turn % 2]);
    }
    multiply(matmul, shard, matmul->product);
    BufferPart target =
        matmul->index.buffer ? buffer_part_moving(matmul->c, block) : buffer_part_slice(matmul->c, turn * block, block);
    writer_kernel(writer, NULL,
                  &(Kernel){"update slice", .reads = {matmul->product, matmul->index}, .writes = {target}});
    if (matmul->index.buffer)
        writer_kernel(writer, NULL, &(Kernel){"count", .reads = {matmul->index}, .writes = {matmul->index}});
    if (passes_on)
        writer_order(writer, COMM_STREAM, NULL, "join");
}

// XLA double-buffers a loop by doing two turns in each iteration, and peels off the rest.
static void write_ring(const Matmul *matmul) {
    uint32_t turns = matmul->writer->ranks, pairs = matmul->index.buffer && turns > 2 ? (turns - 2) / 2 : 0;
    writer_memset(matmul->writer, matmul->index);
    write_turn(matmul, 0);
    if (pairs) {
        writer_repeat(matmul->writer, "while", pairs);
        write_turn(matmul, 1);
        write_turn(matmul, 2);
        writer_end(matmul->writer, pairs);
    }
    for (uint32_t turn = 1 + 2 * pairs; turn < turns; turn++)
        write_turn(matmul, turn);
}

static void write_gathered(const Matmul *matmul) {
    writer_order(matmul->writer, NULL, COMM_STREAM, "fork");
    writer_collective(matmul->writer, COMM_STREAM, OP_ALL_GATHER, "gather a", (Groups){0}, matmul->a, matmul->gathered);
    writer_order(matmul->writer, COMM_STREAM, NULL, "join");
    multiply(matmul, matmul->gathered, matmul->c);
}

static void allocate(Matmul *matmul, Settings *settings, Form form) {
    Writer *writer = matmul->writer;
    Precision precision = precision_read(settings);
    double m = settings_number(settings, KEY_M, USUAL_M), k = settings_number(settings, KEY_K, USUAL_K),
           n = settings_number(settings, KEY_N, USUAL_N);
    double operand = precision.operand_bytes;
    writer->header.dtype = precision.matmul;
    writer->payload = operand < precision.bytes ? precision.matmul : precision.storage;
    matmul->m = m;
    matmul->n = n;
    matmul->k = k;
    matmul->a = writer_alloc(writer, "a", ceil(m * k * operand));
    matmul->b = writer_alloc(writer, "b", ceil(k * n * operand));
    matmul->c = writer_alloc(writer, "c", m * n * precision.bytes * writer->ranks);
    if (form == FORM_ALL_GATHER) {
        matmul->gathered = writer_alloc(writer, "all of a", matmul->a.bytes * writer->ranks);
        return;
    }
    matmul->shards[0] = writer_alloc(writer, "a0", matmul->a.bytes);
    matmul->shards[1] = writer_alloc(writer, "a1", matmul->a.bytes);
    matmul->product = writer_alloc(writer, "product", m * n * precision.bytes);
    matmul->index = writer_alloc(writer, "index", form == FORM_LOOP ? 4 : 0);
}

bool matmul_write(const Request *request, Writer *writer, G_GNUC_UNUSED GError **error) {
    Settings *settings = request->settings;
    Form form = (Form)settings_number(settings, KEY_FORM, FORM_LOOP);
    Matmul matmul = {.writer = writer,
                     .protocol =
                         (RingProtocol)settings_number_if(settings, KEY_PROTOCOL, PROTOCOL_NCCL,
                                                          form != FORM_ALL_GATHER, "the all-gather form has no ring")};
    uint32_t steps = settings_number(settings, KEY_STEPS, 1);
    allocate(&matmul, settings, form);
    g_snprintf(writer->header.title, sizeof writer->header.title, "%s (%s, %s)", request->name,
               WORK_KEYS[KEY_FORM].words[form], WORK_KEYS[KEY_PROTOCOL].words[matmul.protocol]);
    writer->header.tokens = (double)steps * request->gpus * settings->of[KEY_M].number;
    writer->header.model_flops = 2 * matmul.m * matmul.n * matmul.k * steps * request->gpus * request->gpus;
    writer_hold_overheads(writer, 0);
    writer_repeat(writer, "steps", steps);
    (form == FORM_ALL_GATHER ? write_gathered : write_ring)(&matmul);
    writer_end(writer, steps);
    writer_call(writer, (OpRecord){.kind = OP_DEVICE_SYNC});
    return true;
}
