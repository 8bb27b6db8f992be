#include "sim/report/finding/cure.h"

#include "sim/report/finding/location.h"

#include <stdlib.h>
#include <string.h>

// Only this many lines are looked through for each finding.
enum { MOST_LINES_SEARCHED = 100000 };

static const Op *end_of_search(const Program *program, const Op *from) {
    const Op *end = program_op(program, 0) + program->ops->len;
    return end - from > MOST_LINES_SEARCHED ? from + MOST_LINES_SEARCHED : end;
}

const Op *stream_declaration(const Program *program, uint32_t rank, Name stream) {
    for (const Op *op = program_op(program, 0), *end = end_of_search(program, op); stream != NAME_DEFAULT && op < end;
         op++)
        if (op->kind == OP_STREAM && op->stream == stream && program_calls(program, op, rank))
            return op;
    return NULL;
}

// PyTorch makes its own stream wait for the caller's as a part of the collective, so that wait has the collective's
// name or its source line. The same call may then copy the result out on that stream. A native program gives NCCL a
// stream of its own.
bool is_on_nccl_stream(const Program *program, const Site *site) {
    if (site->on_host || site->op->stream == NAME_DEFAULT || !strstr(program_text(program, site->op->at), ".py:"))
        return false;
    bool communicates = op_is_nccl(site->op->kind);
    for (const Op *op = site->op; op-- > program_op(program, 0) && site->op - op < MOST_LINES_SEARCHED;) {
        if (op->stream != site->op->stream || !program_calls(program, op, site->rank))
            continue;
        bool same_call = program_stack(program, op) == program_stack(program, site->op);
        if (op->kind == OP_WAIT)
            return communicates && (op->name || !op->at || same_call);
        if (op->at && !same_call && (op->kind == OP_KERNEL || !communicates))
            return false;
        communicates |= op_is_nccl(op->kind);
    }
    return site->grouped; // a group's wait is made at its end
}

static bool holds_the_race(const Program *program, const Op *op, const Finding *finding) {
    const Region *block = program_region(program, op, 0);
    const Extent *extent = &g_array_index(program->extents, Extent, block->extent);
    return block->buffer == finding->buffer && extent->offset < finding->to &&
           (extent->bytes == BYTES_TO_END || finding->from < extent->offset + extent->bytes);
}

// The stream that first waits for a collective on NCCL's stream, before `limit`; or NAME_NONE.
static Name waiter_of(const Program *program, const Site *collective, const Op *limit) {
    g_autoptr(GHashTable) events = g_hash_table_new(NULL, NULL);
    for (const Op *op = collective->op; op < limit; op++) {
        if (!program_calls(program, op, collective->rank))
            continue;
        if (op->kind == OP_RECORD && op->stream == collective->op->stream)
            g_hash_table_add(events, GUINT_TO_POINTER(op->object));
        else if (op->kind == OP_WAIT && g_hash_table_contains(events, GUINT_TO_POINTER(op->object)))
            return op->stream;
    }
    return NAME_NONE;
}

// Streams that one variable has held are named "side", "side#2" and so on.
static bool are_namesakes(const Program *program, Name a, Name b) {
    const char *left = program_text(program, a), *right = program_text(program, b);
    size_t length = strcspn(left, "#");
    return a != b && length == strcspn(right, "#") && strncmp(left, right, length) == 0;
}

static bool is_call_of(const Program *program, const Op *op, const Site *caller) {
    return op->thread == caller->op->thread && program_calls(program, op, caller->rank);
}

// 1 where a `with` makes a stream current, -1 where one ends, and otherwise 0.
static int stream_switch(const Program *program, const Op *op, const Site *caller) {
    if (op->kind != OP_HOST || !is_call_of(program, op, caller))
        return 0;
    const char *name = program_text(program, op->name);
    return (strcmp(name, "set_stream") == 0) - (strcmp(name, "restore_stream") == 0);
}

const Op *op_in_source(const Program *program, const Site *site) {
    bool is_bare = site->op && site->op->kind == OP_GROUP_END && !site->op->at && program_has_source(program);
    for (const Op *op = site->op; is_bare && op-- > program_op(program, 0) && site->op - op < MOST_LINES_SEARCHED;)
        if (op_is_nccl(op->kind) && is_call_of(program, op, site))
            return op;
    return site->op;
}

const Op *stream_entry(const Program *program, const Site *site) {
    int depth = 0;
    for (const Op *op = site->op; op-- > program_op(program, 0) && site->op - op < MOST_LINES_SEARCHED;) {
        if ((depth += stream_switch(program, op, site)) > 0)
            return op;
        if (!depth && op->kind == OP_KERNEL && op->stream != site->op->stream && is_call_of(program, op, site))
            break; // autograd, or a torch.Stream, has switched streams unseen
    }
    return NULL;
}

static void look_between(Cure *cure, const Finding *finding, const Program *program) {
    const Site *before = &finding->missing.before, *after = &finding->missing.after;
    const Op *end = MIN(after->op, end_of_search(program, before->op));
    bool later_line_ran = false;
    for (const Op *op = before->op + 1; op < end; op++) {
        if (!program_calls(program, op, after->rank))
            continue;
        cure->skips_iteration |= later_line_ran && program_stack(program, op) == program_stack(program, before->op);
        later_line_ran |= op->at && program_stack(program, op) == program_stack(program, after->op);
        if (op->kind == OP_CACHE_FREE && !cure->freed && holds_the_race(program, op, finding)) {
            cure->freed = op;
        } else if (op->kind == OP_RECORD && !cure->event && !op->name && op->at && op->stream == before->op->stream) {
            cure->event = op;
        } else if (stream_switch(program, op, after)) {
            cure->entry = op;
            cure->enters_from_earlier = !cure->enters_from_earlier; // each `with` in between makes two switches
        } else if (op->kind == OP_KERNEL || op->kind == OP_MEMCPY) {
            cure->reentry = !cure->reentry && op->stream == before->op->stream ? cure->entry : cure->reentry;
            cure->rebound |= are_namesakes(program, op->stream, before->op->stream);
        }
    }
}

// The threads of a rank's further processes are named "process2.main" and so on.
static bool in_one_process(const Program *program, const Site *a, const Site *b) {
    const char *left = program_text(program, a->op->thread), *right = program_text(program, b->op->thread);
    bool further = g_str_has_prefix(left, "process") || g_str_has_prefix(right, "process");
    return a->rank == b->rank && (!further || strncmp(left, right, strcspn(left, ".") + 1) == 0);
}

Cure cure_of(const Finding *finding, const Program *program) {
    const Site *before = &finding->missing.before, *after = &finding->missing.after;
    Cure cure = {CURE_WAIT_STREAM, .stream = before->op->stream};
    if (!in_one_process(program, before, after))
        return (Cure){CURE_ORDER_PROCESSES, .stream = cure.stream};
    if (before->on_host)
        return (Cure){.kind = CURE_ORDER_THREADS};
    look_between(&cure, finding, program);
    if (is_on_nccl_stream(program, before)) {
        Name waiter = cure.freed ? waiter_of(program, before, cure.freed) : NAME_NONE;
        cure.kind = waiter ? CURE_RECORD_STREAM : CURE_WAIT_WORK;
        cure.stream = waiter ? waiter : cure.stream;
    } else if (after->on_host) {
        // Tensor.pin_memory fills only a block that it has just been given.
        bool reused = cure.freed || strcmp(program_text(program, after->op->name), "_pin_memory") == 0;
        cure.kind = reused ? CURE_KEEP_PINNED : CURE_SYNC_EVENT;
    } else if (strcmp(program_text(program, after->op->stream), "out of stream order") == 0) { // see device/batches.c
        cure.kind = CURE_COPY_IN_ORDER;
    } else if (cure.freed && cure.freed->stream != before->op->stream) {
        cure.kind = CURE_RECORD_STREAM;
    }
    return cure;
}
