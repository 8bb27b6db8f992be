// Pairs are sorted by how far they reach, and each distance is one line with a relative peer. So a ring is one send
// and one recv at any size, and the rings along an axis of a mesh are two of each.
#include "sim/import/xla/permute.h"

#include "sim/base/text.h"
#include "sim/import/xla/groups.h"
#include "sim/import/xla/scan.h"

static const char *const PROTOCOL_NAMES[PERMUTE_COUNT] = {"nccl", "memcpy", "memcpy-ready", "memcpy-ready-done"};

// The pairs whose target is `distance` GPUs after their source.
typedef struct {
    int distance;
    GpuSet *sources, *targets;
} Shift;

typedef struct {
    const Lowering *lowering;
    const Launch *launch;
    GArray *shifts;   // Shift
    GpuSet *keepers;  // GPUs paired with themselves, or NULL
    GpuSet *left_out; // GPUs that nobody sends to, or NULL
} Exchange;

bool permute_parse_protocol(const char *name, PermuteProtocol *protocol, GError **error) {
    for (*protocol = 0; *protocol < PERMUTE_COUNT; ++*protocol)
        if (!name || !strcmp(name, PROTOCOL_NAMES[*protocol]))
            return true;
    g_autofree char *cure = text_suggest(name, PROTOCOL_NAMES, PERMUTE_COUNT);
    return fail(error, "unknown --xla-permute protocol `%.80s`; %s", name, cure);
}

char *permute_describe(PermuteProtocol protocol) {
    static const char *const meanings[PERMUTE_COUNT] = {
        "a grouped NCCL send and recv",
        "a copy by the sender into its peer, with no waiting",
        "a copy by the sender, once the receiver is ready",
        "a copy by the sender, once the receiver is ready, which the receiver waits for",
    };
    return g_strdup_printf("--xla-permute %s: a collective-permute is %s", PROTOCOL_NAMES[protocol],
                           meanings[protocol]);
}

static GArray *new_gpus(void) {
    return g_array_new(false, false, sizeof(uint32_t));
}

static int compare_keys(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

// Each key is a distance modulo the rank count, then a GPU. Returns the GPUs from `first` that share its distance.
static GpuSet *gpu_set_of_run(Output *output, const GArray *keys, guint first) {
    g_autoptr(GArray) gpus = new_gpus();
    const uint64_t *key = (const uint64_t *)(const void *)keys->data;
    for (guint i = first; i < keys->len && key[i] >> 32 == key[first] >> 32; i++) {
        uint32_t gpu = (uint32_t)key[i];
        g_array_append_val(gpus, gpu);
    }
    return output_gpu_set(output, gpus, NULL);
}

static void sort_pairs(Exchange *exchange, const uint32_t *targets) {
    Output *output = exchange->lowering->output;
    uint32_t count = exchange->lowering->gpu_set->gpus->len, ranks = output->ranks;
    g_autoptr(GArray) from = g_array_new(false, false, sizeof(uint64_t));
    g_autoptr(GArray) to = g_array_new(false, false, sizeof(uint64_t));
    bool *receives = g_new0(bool, count);
    for (uint32_t gpu = 0; gpu < count; gpu++) {
        if (targets[gpu] == NO_RANK)
            continue;
        uint64_t distance = (targets[gpu] + ranks - gpu) % ranks;
        uint64_t source = distance << 32 | gpu, target = distance << 32 | targets[gpu];
        g_array_append_val(from, source);
        g_array_append_val(to, target);
        receives[targets[gpu]] = true;
    }
    g_array_sort(from, compare_keys);
    g_array_sort(to, compare_keys);
    for (guint first = 0; first < from->len;) {
        int distance = (int)(g_array_index(from, uint64_t, first) >> 32);
        Shift shift = {distance > (int)ranks / 2 ? distance - (int)ranks : distance,
                       gpu_set_of_run(output, from, first), gpu_set_of_run(output, to, first)};
        if (distance)
            g_array_append_val(exchange->shifts, shift);
        else
            exchange->keepers = shift.sources;
        first += shift.sources->gpus->len;
    }
    g_autoptr(GArray) left_out = new_gpus();
    for (uint32_t gpu = 0; gpu < count; gpu++)
        if (!receives[gpu])
            g_array_append_val(left_out, gpu);
    g_free(receives);
    exchange->left_out = left_out->len ? output_gpu_set(output, left_out, NULL) : NULL;
}

static bool plan_exchange(Exchange *exchange, const char *pairs) {
    const HloHeader *header = &exchange->lowering->module->header;
    const HloInstruction *op = exchange->launch->op;
    g_autofree uint32_t *targets = groups_targets(header, op, pairs);
    if (targets)
        sort_pairs(exchange, targets);
    else
        lowering_fail(
            exchange->lowering, op,
            "the `source_target_pairs` of `%.80s` are missing, or are not distinct devices of %u replicas and "
            "%u partitions; dump the program again, or write them as {{0,1},{1,0}}",
            op->name, header->replicas, header->partitions);
    return targets != NULL;
}

// The sends of all inputs, or the recvs of all outputs.
static void put_nccl(const Exchange *exchange, bool sends, GpuSet *comm) {
    const Lowering *lowering = exchange->lowering;
    const GArray *accesses = sends ? exchange->launch->inputs : exchange->launch->outputs;
    for (guint i = 0; i < accesses->len; i++) {
        for (guint k = 0; k < exchange->shifts->len; k++) {
            const Shift *shift = &g_array_index(exchange->shifts, Shift, k);
            OpRecord record = launch_record(lowering, exchange->launch, sends ? OP_SEND : OP_RECV);
            *(sends ? &record.src : &record.dst) = lowering_region(lowering, launch_access(accesses, i)->slice);
            record.peer = relative_peer(sends ? shift->distance : -shift->distance);
            output_set_comm(lowering->output, &record, comm);
            if (shift->sources->gpus->len != comm->gpus->len)
                output_set_ranks(lowering->output, &record, sends ? shift->sources : shift->targets);
            output_put(lowering->output, &record);
        }
    }
}

// Every source tells its target, or the other way round. All signals precede all waits, or a ring would wait on itself.
static void put_handshake(const Exchange *exchange, const char *flag, bool from_source) {
    for (int waits = 0; waits <= 1; waits++) {
        for (guint k = 0; k < exchange->shifts->len; k++) {
            const Shift *shift = &g_array_index(exchange->shifts, Shift, k);
            bool on_source = from_source != waits;
            OpRecord record = launch_record(exchange->lowering, exchange->launch, waits ? OP_WAIT_SIGNAL : OP_SIGNAL);
            record.flag = flag;
            record.peer = relative_peer(on_source ? shift->distance : -shift->distance);
            launch_put(exchange->lowering, record, on_source ? shift->sources : shift->targets);
        }
    }
}

static void put_peer_copies(const Exchange *exchange) {
    const Lowering *lowering = exchange->lowering;
    const Launch *launch = exchange->launch;
    for (guint i = 0; i < launch->inputs->len; i++) {
        for (guint k = 0; k < exchange->shifts->len; k++) {
            const Shift *shift = &g_array_index(exchange->shifts, Shift, k);
            OpRecord record = launch_record(lowering, launch, OP_MEMCPY);
            record.dst = lowering_region(lowering, launch_access(launch->outputs, i)->slice);
            record.dst.gpu = relative_peer(shift->distance);
            record.src = lowering_region(lowering, launch_access(launch->inputs, i)->slice);
            launch_put(lowering, record, shift->sources);
        }
    }
}

// XLA defines the result as zeros where nothing arrives.
static void put_zeros(const Exchange *exchange) {
    const GArray *outputs = exchange->launch->outputs;
    for (guint i = 0; exchange->left_out && i < outputs->len; i++) {
        OpRecord record = launch_record(exchange->lowering, exchange->launch, OP_MEMSET);
        record.dst = lowering_region(exchange->lowering, launch_access(outputs, i)->slice);
        launch_put(exchange->lowering, record, exchange->left_out);
    }
}

void permute_lower(const Lowering *lowering, const Launch *launch) {
    g_autoptr(GArray) shifts = g_array_new(false, false, sizeof(Shift));
    Exchange exchange = {lowering, launch, shifts, NULL, NULL};
    if (hlo_attribute(launch->op, "slice_sizes"))
        lowering_fail(lowering, launch->op,
                      "skew cannot import a collective-permute of slices in place, as `%.80s` is; pick another module "
                      "with --module",
                      launch->op->name);
    if (!launch_check_paired(lowering, launch) ||
        !plan_exchange(&exchange, hlo_attribute(launch->op, "source_target_pairs")))
        return;
    if (lowering->protocol == PERMUTE_NCCL) {
        lowering_put(lowering, (OpRecord){.kind = OP_GROUP_START});
        put_nccl(&exchange, true, lowering->gpu_set);
        put_nccl(&exchange, false, lowering->gpu_set);
        lowering_put(lowering, (OpRecord){.kind = OP_GROUP_END});
    } else {
        if (lowering->protocol != PERMUTE_MEMCPY)
            put_handshake(&exchange, "ready", false);
        put_peer_copies(&exchange);
        if (lowering->protocol == PERMUTE_READY_DONE)
            put_handshake(&exchange, "copied", true);
    }
    if (exchange.keepers)
        launch_put_copies(lowering, launch, exchange.keepers);
    put_zeros(&exchange);
}

bool permute_on_second_pipeline(const HloInstruction *transfer) {
    return scan_number_or(hlo_frontend(transfer, "_xla_send_recv_pipeline"), 0) == 1;
}

void permute_lower_transfer(const Lowering *lowering, const Launch *launch) {
    g_autoptr(GArray) shifts = g_array_new(false, false, sizeof(Shift));
    Exchange exchange = {lowering, launch, shifts, NULL, NULL};
    if (!plan_exchange(&exchange, hlo_frontend(launch->op, "_xla_send_recv_source_target_pairs")))
        return;
    if (exchange.keepers) {
        Shift to_itself = {0, exchange.keepers, exchange.keepers};
        g_array_append_val(shifts, to_itself);
    }
    if (hlo_frontend(launch->op, "_xla_send_recv_validation"))
        output_assume(lowering->output, "pipelined sends and recvs run in every iteration", launch->site->name);
    // Each pipeline has a communicator of its own, so that it need not wait for the other or for collectives.
    bool second = permute_on_second_pipeline(launch->op);
    GpuSet *comm = output_gpu_set(lowering->output, lowering->gpu_set->gpus, second ? "second pipeline" : "pipeline");
    put_nccl(&exchange, hlo_is(launch->op, "send"), comm);
    put_zeros(&exchange);
}
