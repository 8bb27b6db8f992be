// NCCL calls on their own GPU: groups, and the order of one communicator's ops. Partners meet in matches.c.
#include "sim/base/text.h"
#include "sim/order/state.h"
#include "sim/trace/fold.h"

enum { DEEPEST_GROUP = 1000 };

static bool is_in_place(Stepper *stepper, const Site *site, const Place *from, const Place *to) {
    OpKind kind = site->op->kind;
    if (kind != OP_ALL_GATHER && kind != OP_REDUCE_SCATTER)
        return kind != OP_ALL_TO_ALL && span_equal(&from->span, &to->span);
    const Place *part = kind == OP_ALL_GATHER ? from : to, *whole = kind == OP_ALL_GATHER ? to : from;
    // In a recording, a line of several ranks has the memory of the one that ran, and so that one's slice.
    const RankSet *callers = stepper->program->rank_sets->pdata[site->op->ranks];
    if (stepper->program->observed_order && (op_folded_class(site->op) || !callers || callers->count > 1))
        return (part->span.begin - whole->span.begin) % part->bytes == 0;
    if (op_folded_class(site->op)) // the ranks that it stands for have other places
        return false;
    uint64_t place = member_find(stepper, site->op->comm, site->gpu)->place, offset = 0;
    return g_uint64_checked_mul(&offset, place, part->bytes) && part->span.begin - whole->span.begin == offset;
}

static void check_overlap(Stepper *stepper, const Site *site, const Place *from, const Place *to) {
    if (!from->bytes || !to->bytes || from->buffer != to->buffer || !span_intersects(&from->span, &to->span) ||
        is_in_place(stepper, site, from, to))
        return;
    Finding *warning = findings_note(stepper->findings, WARNING_OVERLAP, REASON_OVERLAP, site, NULL);
    if (warning)
        warning->views[0] = buffer_name(to->buffer);
}

static void check_ungrouped(Stepper *stepper, Group *group, const Site *site) {
    Site earlier = group->ungrouped;
    group->ungrouped = *site;
    if (!earlier.op || earlier.gpu == site->gpu || group->warned)
        return;
    group->warned = true;
    findings_note(stepper->findings, WARNING_UNGROUPED_NCCL, REASON_UNGROUPED_NCCL, &earlier, site);
}

// The ops of a group on one communicator end, for all that comes later, with one join. The first communicator's uses
// the chain of a stream, which waits for it anyway.
static Node *join_of(Stepper *stepper, const Call *call, Member *member, Node *gate, bool first) {
    if (member->join)
        return member->join;
    if (!first && !member->chain)
        member->chain = chain_new(&stepper->graph.chains, call->site.gpu);
    graph_after(&stepper->graph, member->tail, &gate->start);
    member->join = node_new(&stepper->graph, &call->site, ROLE_GLUE);
    member->join->advances = true;
    member->join->epoch = chain_next(first ? call->stream->chain : member->chain);
    return member->join;
}

static void queue_group(Stepper *stepper, Call *calls, uint32_t count) {
    Graph *graph = &stepper->graph;
    Node *gate = node_new(graph, &calls[0].site, ROLE_GLUE), *exit = node_new(graph, &calls[0].site, ROLE_GLUE);
    gate->weight = count;
    for (Call *call = calls; call < calls + count; call++) {
        Node *join =
            join_of(stepper, call, member_find(stepper, call->site.op->comm, call->site.gpu), gate, call == calls);
        Node *node = node_new(graph, &call->site, ROLE_STREAM);
        node->bytes = call->bytes;
        node->priority = call->stream->priority;
        node_set_footprint(node, g_steal_pointer(&call->footprint), join->epoch);
        if (stepper->caches && node->footprint)
            caches_note_accesses(stepper, node);
        if (call == calls || call->stream != call[-1].stream)
            stream_precede(stepper, call->stream, &gate->start);
        graph_after(graph, gate, &node->start);
        graph_after(graph, node, &join->start);
        match_join(stepper, node);
        node_submit(graph, node, NULL);
    }
    for (Call *call = calls; call < calls + count; call++) {
        Member *member = member_find(stepper, call->site.op->comm, call->site.gpu);
        stream_advance(stepper, call->stream, exit);
        if (member->join) {
            node_hold(graph, &member->tail, member->join);
            graph_after(graph, member->join, &exit->start);
            node_submit(graph, g_steal_pointer(&member->join), NULL);
        }
    }
    node_submit(graph, exit, NULL);
    node_submit(graph, gate, calls[0].thread);
}

void nccl_queue(Stepper *stepper, Call *calls, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        comm_order_note(stepper, &calls[i].site);
        if (stepper->call_order)
            call_order_note_nccl(stepper, &calls[i].site);
    }
    if (count > 1) {
        queue_group(stepper, calls, count);
        return;
    }
    Member *member = member_find(stepper, calls->site.op->comm, calls->site.gpu);
    Node *previous = member->tail != calls->stream->tail ? member->tail : NULL;
    node_hold(&stepper->graph, &member->tail, call_queue(stepper, calls, previous));
}

bool nccl_call(Stepper *stepper, Call *call, GError **error) {
    const Op *op = call->site.op;
    Place ends[2] = {0};
    if (!members_check(stepper, &call->site, error) || !call_locate(stepper, call, ends, error))
        return false;
    if (op->region_count && op->has_bytes && op->bytes != call->bytes && !op->has_guess)
        return program_fail(stepper->program, op, error,
                            "`bytes` is %s, but the larger region has %s; remove `bytes`, or size the regions",
                            text_count(op->bytes).text, text_count(call->bytes).text);
    call->bytes = op->has_bytes ? op->bytes : call->bytes;
    if (!call->bytes)
        return true;
    check_overlap(stepper, &call->site, &ends[MODE_READ], &ends[MODE_WRITE]);
    Group *group = &stepper->groups[call->thread->index];
    if (group->depth) {
        call->site.grouped = true;
        g_array_append_val(group->held, *call);
        call->footprint = NULL;
        stepper->kept_calls++;
    } else if (!capture_calls(stepper, call, 1)) {
        check_ungrouped(stepper, group, &call->site);
        nccl_queue(stepper, call, 1);
    }
    return true;
}

bool nccl_drain(Stepper *stepper, const Call *call, GError **error) {
    if (!members_check(stepper, &call->site, error))
        return false;
    Node *latest = member_find(stepper, call->site.op->comm, call->site.gpu)->tail;
    graph_after(&stepper->graph, latest, &call_on_host(stepper, call, ROLE_BLOCK, NULL)->end);
    return true;
}

static int compare_gpus(const void *a, const void *b) {
    return compare_numbers(&((const Call *)a)->site.gpu, &((const Call *)b)->site.gpu);
}

static void flush_group(Stepper *stepper, GArray *held) {
    if (stepper->plan->one_cursor)
        g_array_sort(held, compare_gpus); // a stable sort
    Call *calls = (Call *)held->data;
    for (uint32_t first = 0, end = 0; first < held->len; first = end) {
        while (end < held->len && calls[end].site.gpu == calls[first].site.gpu)
            end++;
        if (!capture_calls(stepper, calls + first, end - first))
            nccl_queue(stepper, calls + first, end - first);
    }
    stepper->kept_calls -= held->len;
    g_array_set_size(held, 0);
}

bool group_call(Stepper *stepper, const Call *call, GError **error) {
    Group *group = &stepper->groups[call->thread->index];
    if (call->site.op->kind == OP_GROUP_START) {
        if (group->depth == DEEPEST_GROUP)
            return program_fail(stepper->program, call->site.op, error,
                                "groups nest deeper than the limit of %d; add a `group_end`", DEEPEST_GROUP);
        if (!group->depth++) {
            group->start = call->site;
            group->held = group->held ? group->held : g_array_new(false, false, sizeof(Call));
            stepper->open_groups++;
        }
    } else if (!group->depth) {
        return program_fail(stepper->program, call->site.op, error,
                            "thread `%s` of rank %u has no open group; add a `group_start`, or remove this line",
                            program_show(stepper->program, call->site.op->thread), (unsigned)call->site.rank);
    } else if (!--group->depth) {
        flush_group(stepper, group->held);
        stepper->open_groups--;
    }
    return true;
}

bool groups_finish(Stepper *stepper, GError **error) {
    for (uint32_t i = 0; i < stepper->plan->threads->len && stepper->program->complete; i++)
        if (stepper->groups[i].depth)
            return program_fail(stepper->program, stepper->groups[i].start.op, error,
                                "rank %u never closes this group; add a `group_end` on the same thread",
                                (unsigned)stepper->groups[i].start.rank);
    return true;
}

void groups_clear(Stepper *stepper) {
    for (uint32_t i = 0; i < stepper->plan->threads->len; i++) {
        GArray *held = stepper->groups[i].held;
        for (uint32_t call = 0; held && call < held->len; call++)
            call_drop(stepper, &g_array_index(held, Call, call));
        g_clear_pointer(&held, g_array_unref);
    }
    g_free(stepper->groups);
}
