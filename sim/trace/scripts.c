#include "sim/trace/scripts.h"

#include "sim/base/refine.h"

bool op_has_comm_port(const Op *op) {
    return op_is_nccl(op->kind) || op->kind == OP_BARRIER || op->comm_only;
}

bool op_pair_port(const Op *op, Port *port) {
    OpKind kind = op->kind;
    if (kind == OP_SEND || kind == OP_RECV)
        *port = (Port){PORT_MESSAGE, kind == OP_RECV, op->comm, op->peer};
    else if (kind == OP_NOTIFY || kind == OP_AWAIT)
        *port = (Port){PORT_NOTIFY, kind == OP_AWAIT, op->object, op->peer};
    else if (kind == OP_SIGNAL || kind == OP_WAIT_SIGNAL)
        *port = (Port){PORT_SIGNAL, kind == OP_WAIT_SIGNAL, op->object, op->peer};
    else
        return false;
    return true;
}

static uint64_t key_of(Port port) {
    return id_pair(port.name << 4 | port.kind << 1 | port.receives,
                   (uint32_t)port.peer.number << 1 | port.peer.absolute);
}

uint32_t script_port(const Script *script, Port port) {
    return GPOINTER_TO_UINT(idmap_get(&script->numbers, key_of(port))) - 1;
}

static uint32_t use_port(Script *script, Port port) {
    uint32_t index = script_port(script, port);
    if (index != UINT32_MAX)
        return index;
    g_array_append_val(script->ports, port);
    idmap_put(&script->numbers, key_of(port), GUINT_TO_POINTER(script->ports->len));
    return script->ports->len - 1;
}

// Moves a peer that is not the op's own into a port, and leaves a mark of that in its place.
static void take_peer(GArray *ports, PortKind kind, uint32_t name, Peer *peer) {
    if (!peer->absolute && !peer->number && kind != PORT_ROOT)
        return;
    g_array_append_vals(ports, &(Port){kind, false, name, *peer}, 1);
    *peer = (Peer){.absolute = true};
}

// Ops and regions are hashed as bytes, so that no field can be overlooked. Padding can only make alike ops differ.
static uint64_t colour_of_op(const Program *program, const Op *op, GArray *ports) {
    Op bare = *op;
    Port pair;
    g_array_set_size(ports, 0);
    if (op_has_comm_port(op))
        g_array_append_vals(ports, &(Port){PORT_COMM, .name = op->comm}, 1);
    if (op_pair_port(op, &pair)) {
        g_array_append_val(ports, pair);
        bare.peer = (Peer){0};
    } else if (op->kind == OP_BROADCAST || op->kind == OP_REDUCE) {
        take_peer(ports, PORT_ROOT, op->comm, &bare.peer);
    } else {
        take_peer(ports, PORT_NEIGHBOUR, 0, &bare.peer);
    }
    take_peer(ports, PORT_GPU, 0, &bare.gpu);
    if (op->kind == OP_MEMCPY && !op->region_count && op->direction == COPY_TO_PEER)
        take_peer(ports, PORT_NEIGHBOUR, 0, &(Peer){.number = 1});
    bare.line = bare.ranks = bare.comm = bare.first_region = 0;
    bare.loop = program_loop(program, op->loop)->depth;
    bare.position = 0;
    uint64_t colour = colour_of_bytes(&bare, sizeof bare);
    for (uint32_t i = 0; i < op->region_count; i++) {
        Region region = *program_region(program, op, i);
        if (region.extent)
            colour = colour_with(
                colour, colour_of_bytes(&g_array_index(program->extents, Extent, region.extent), sizeof(Extent)));
        region.extent = 0;
        take_peer(ports, PORT_NEIGHBOUR, 0, &region.gpu);
        colour = colour_with(colour, colour_of_bytes(&region, sizeof region));
    }
    if (program->origins->len)
        colour = colour_with(colour, colour_of_bytes(program_origin(program, op), sizeof(OpOrigin)));
    if (!program->measured_times->len)
        return colour;
    MeasuredTimes times = program_measured_times(program, op);
    return colour_with(colour, colour_of_bytes(&times, sizeof times));
}

static void script_add(Script *script, const Program *program, uint32_t index, uint64_t colour, const GArray *ports) {
    for (const Loop *loop = program_loop(program, program_op(program, index)->loop);
         loop->depth && loop->first_op >= script->next_op; loop = program_loop(program, loop->parent))
        colour = colour_with(colour, loop->count);
    for (uint32_t i = 0; i < ports->len; i++)
        colour = colour_with(colour, use_port(script, g_array_index(ports, Port, i)));
    script->colour = colour_with(script->colour, colour);
    script->next_op = index + 1;
}

// Ranks share a script if they are in the same of the sets that make calls.
static void deal_scripts(Scripts *scripts, const Plan *plan) {
    const Program *program = plan->program;
    g_autofree bool *seen = g_new0(bool, program->rank_sets->len);
    g_autofree uint64_t *sets = g_new0(uint64_t, plan->ranks);
    for (uint32_t i = 0; i < program->ops->len; i++) {
        uint32_t set = program_op(program, i)->ranks;
        for (uint32_t member = 0; !seen[set] && member < plan_set_size(plan, set); member++)
            sets[plan_set_rank(plan, set, member)] += colour_with(0, set);
        seen[set] = true;
    }
    scripts->of_rank = g_new(uint32_t, plan->ranks);
    scripts->count = colours_number(sets, plan->ranks, scripts->of_rank);
    scripts->all = g_new0(Script, scripts->count);
    for (uint32_t i = 0; i < scripts->count; i++)
        scripts->all[i].ports = g_array_new(false, false, sizeof(Port));
}

// The scripts of a set's ranks, each once. `latest` has, by script, the latest set that had it, plus 1.
static GArray *scripts_of_set(const Scripts *scripts, const Plan *plan, uint32_t set, uint32_t *latest) {
    GArray *found = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t member = 0; member < plan_set_size(plan, set); member++) {
        uint32_t script = scripts->of_rank[plan_set_rank(plan, set, member)];
        if (latest[script] != set + 1)
            g_array_append_val(found, script);
        latest[script] = set + 1;
    }
    return found;
}

void scripts_init(Scripts *scripts, const Plan *plan) {
    const Program *program = plan->program;
    deal_scripts(scripts, plan);
    g_autofree GArray **by_set = g_new0(GArray *, program->rank_sets->len);
    g_autofree uint32_t *latest = g_new0(uint32_t, scripts->count);
    g_autoptr(GArray) ports = g_array_new(false, false, sizeof(Port));
    for (uint32_t i = 0; i < program->ops->len; i++) {
        const Op *op = program_op(program, i);
        if (!by_set[op->ranks])
            by_set[op->ranks] = scripts_of_set(scripts, plan, op->ranks, latest);
        uint64_t colour = colour_of_op(program, op, ports);
        for (uint32_t j = 0; j < by_set[op->ranks]->len; j++)
            script_add(&scripts->all[g_array_index(by_set[op->ranks], uint32_t, j)], program, i, colour, ports);
    }
    for (uint32_t set = 0; set < program->rank_sets->len; set++)
        g_clear_pointer(&by_set[set], g_array_unref);
}

void scripts_clear(Scripts *scripts) {
    for (uint32_t i = 0; i < scripts->count; i++) {
        g_array_unref(scripts->all[i].ports);
        idmap_clear(&scripts->all[i].numbers, NULL);
    }
    g_free(scripts->all);
    g_free(scripts->of_rank);
}
