// Warns when two GPUs use two communicators in opposite orders. Streams that progress independently finish such a
// program, but a GPU does not promise to run both NCCL kernels at once.
//
// GPUs agree on the order exactly if, at each collective of one communicator, they have all made the same number of
// the other's. So each communicator compares those counts, for the larger ones that share two GPUs with it. Two of
// which one is done with before the other's first line cannot disagree, so a job may make new ones without end.
#include "sim/order/state.h"

typedef struct {
    uint64_t calls;
    Site latest;
} Usage;

// What the first GPU to come had done on a rival.
typedef struct {
    uint64_t calls;
    Site at, latest;
} Sample;

typedef struct {
    uint32_t arrived;
    Sample samples[]; // by rival
} Round;

typedef struct {
    GArray *rivals;     // uint32_t; NULL for none
    bool counted;       // it has a rival, or is one
    GHashTable *rounds; // number to Round, while some member has yet to come
} CommOverlap;

typedef struct CommOrder {
    CommOverlap *comms;
    uint32_t comm_count;
    IdMap usage; // (communicator, GPU) to Usage
} CommOrder;

static bool is_larger(const Plan *plan, uint32_t a, uint32_t b) {
    return id_pair(plan_comm_size(plan, a), a) > id_pair(plan_comm_size(plan, b), b);
}

// The positions between which a communicator's collectives are made.
typedef struct {
    uint64_t first, last;
} Life;

static void add_rival(CommOrder *order, uint32_t comm, uint32_t larger) {
    CommOverlap *rivalry = &order->comms[comm];
    if (!rivalry->rivals) {
        rivalry->rivals = g_array_new(false, false, sizeof(uint32_t));
        rivalry->rounds = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    }
    g_array_insert_val(rivalry->rivals, sorted_seek(rivalry->rivals, larger), larger);
    rivalry->counted = order->comms[larger].counted = true;
}

// Sets a communicator against those that began before it, which `living` has by GPU, and adds it to them.
static void find_rivals(CommOrder *order, const Plan *plan, const Life *lives, GArray **living, uint32_t comm,
                        uint32_t *shared) {
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t place = 0; place < plan_comm_size(plan, comm); place++) {
            GArray **others = &living[plan_comm_gpu(plan, comm, place)];
            for (uint32_t i = *others ? (*others)->len : 0; i--;) {
                uint32_t other = g_array_index(*others, uint32_t, i);
                if (lives[other].last < lives[comm].first)
                    g_array_remove_index_fast(*others, i);
                else if ((shared[other] = pass ? 0 : shared[other] + 1) == 2 && is_larger(plan, other, comm))
                    add_rival(order, comm, other);
                else if (shared[other] == 2)
                    add_rival(order, other, comm);
            }
            if (pass)
                *others = g_array_append_val(*others ? *others : g_array_new(false, false, sizeof comm), comm);
        }
    }
}

// Returns the communicators that have collectives, by their first. Graphs, and the groups of several threads or
// ranks on one GPU, make calls later than their lines say.
static GArray *find_lives(const Plan *plan, Life *lives) {
    const Program *program = plan->program;
    GArray *used = g_array_new(false, false, sizeof(uint32_t));
    bool late = plan->one_cursor, has_groups = false, has_threads = false;
    for (uint32_t i = 0; i < program->ops->len; i++) {
        const Op *op = program_op(program, i);
        has_groups |= op->kind == OP_GROUP_START;
        late |= op->kind == OP_GRAPH_LAUNCH;
        if (!op_is_collective(op->kind))
            continue;
        has_threads |= op->thread != NAME_MAIN;
        if (!lives[op->comm].last) {
            g_array_append_val(used, op->comm);
            lives[op->comm].first = op->position;
        }
        lives[op->comm].last = MAX(lives[op->comm].last, last_position(program, op) + 1);
    }
    for (uint32_t comm = 0; (late || (has_groups && has_threads)) && comm < program->comms->len; comm++)
        lives[comm].last = UINT64_MAX;
    return used;
}

CommOrder *comm_order_new(const Plan *plan, bool wanted) {
    CommOrder *order = g_new0(CommOrder, 1);
    order->comm_count = plan->program->comms->len;
    order->comms = g_new0(CommOverlap, order->comm_count);
    if (!wanted || order->comm_count == 1)
        return order;
    g_autofree Life *lives = g_new0(Life, order->comm_count);
    g_autoptr(GArray) used = find_lives(plan, lives);
    g_autofree GArray **living = g_new0(GArray *, plan->ranks);
    g_autofree uint32_t *shared = g_new0(uint32_t, order->comm_count);
    for (uint32_t i = 0; i < used->len; i++)
        find_rivals(order, plan, lives, living, g_array_index(used, uint32_t, i), shared);
    for (uint32_t gpu = 0; gpu < plan->ranks; gpu++)
        g_clear_pointer(&living[gpu], g_array_unref);
    return order;
}

static void forget_rivals(CommOverlap *rivalry) {
    g_clear_pointer(&rivalry->rivals, g_array_unref);
    g_clear_pointer(&rivalry->rounds, g_hash_table_unref);
}

void comm_order_free(CommOrder *order) {
    for (uint32_t comm = 0; comm < order->comm_count; comm++)
        forget_rivals(&order->comms[comm]);
    idmap_clear(&order->usage, g_free);
    g_free(order->comms);
    g_free(order);
}

static void warn(Stepper *stepper, const Sample *ahead, const Sample *behind) {
    Finding *warning =
        findings_note(stepper->findings, WARNING_COMM_ORDER, REASON_COMM_ORDER, &ahead->latest, &ahead->at);
    if (warning)
        finding_add_op(warning, (FindingOp){.site = behind->at});
}

void comm_order_note(Stepper *stepper, const Site *site) {
    CommOrder *order = stepper->comm_order;
    uint32_t comm = site->op->comm;
    CommOverlap *rivalry = &order->comms[comm];
    if (!rivalry->counted || !op_is_collective(site->op->kind))
        return;
    Usage *own = idmap_ensure(&order->usage, id_pair(comm, site->gpu), sizeof(Usage));
    *own = (Usage){own->calls + 1, *site};
    if (!rivalry->rivals)
        return;
    void *number = GSIZE_TO_POINTER(own->calls);
    Round *round = g_hash_table_lookup(rivalry->rounds, number);
    if (!round) {
        round = g_malloc0(sizeof(Round) + rivalry->rivals->len * sizeof(Sample));
        g_hash_table_insert(rivalry->rounds, number, round);
    }
    for (uint32_t i = 0; i < rivalry->rivals->len; i++) {
        uint32_t rival = g_array_index(rivalry->rivals, uint32_t, i);
        if (!member_find(stepper, rival, site->gpu))
            continue;
        const Usage *usage = idmap_ensure(&order->usage, id_pair(rival, site->gpu), sizeof(Usage));
        Sample now = {usage->calls, *site, usage->latest}, *first = &round->samples[i];
        if (!first->at.op)
            *first = now;
        if (first->calls != now.calls) {
            warn(stepper, first->calls > now.calls ? first : &now, first->calls > now.calls ? &now : first);
            forget_rivals(rivalry);
            return;
        }
    }
    if (++round->arrived == plan_comm_size(stepper->plan, comm))
        g_hash_table_remove(rivalry->rounds, number);
}
