// Words for the findings that are not about data: capture faults, mismatches, deadlocks and warnings.
#include "sim/report/finding/draft.h"
#include "sim/report/finding/names.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_PARTNER_ROWS = 8, MOST_CYCLE_ROWS = 12 };

#define MOVE_THE_WAIT "move the wait before capture_begin, or after capture_end"
#define UNEXPLORED "not every interleaving of the flag ops was checked"

// The words that are the same for every finding of a reason. Each may be NULL. `describe_particulars` adds the rest.
static const struct {
    const char *headline, *first_role, *second_role;
    bool whose; // the rows name their ranks
    const char *sentence, *fix;
} FIXED[REASON_COUNT] = {
    [REASON_UNJOINED_CAPTURE] = {"captured work is not joined back before the capture ends", "captured",
                                 .second_role = "ends"},
    [REASON_GROUP_CROSSES_CAPTURE] = {"an NCCL group joins streams across a capture's boundary", "calls", "calls",
                                      .fix = "put all of the group's streams in the same capture"},
    [REASON_WAIT_CROSSES_CAPTURE] = {"a wait crosses a capture's boundary", "records", "waits",
                                     .fix = "keep the record and the wait both inside one capture, or both outside it"},
    [REASON_PEER_WAIT_IN_CAPTURE] = {"a captured wait for another rank's event crosses the capture's boundary",
                                     "begins", "waits",
                                     .fix = "wait before the graph's launch, or use signal and wait_signal"},
    [REASON_SYNC_ON_CAPTURED_EVENT] = {"the host waits for an event that was recorded in a capture", "records", "waits",
                                       .fix = "record an event after the graph's launch, and wait for that"},
    [REASON_SYNC_ON_CAPTURING_STREAM] = {"the host waits for a stream that is capturing", "begins", "waits",
                                         .fix = MOVE_THE_WAIT},
    [REASON_SYNC_ON_CAPTURING_GPU] = {"the host waits for a GPU that has a stream capturing", "begins", "waits",
                                      .fix = MOVE_THE_WAIT},
    [REASON_CALL_BREAKS_CAPTURE] = {"a call that CUDA forbids during a capture", "begins", "calls",
                                    .sentence = "CUDA fails the call, and the capture with it.",
                                    .fix = "make the call before the capture begins, or after it ends"},
    [REASON_DEFAULT_IN_CAPTURE] =
        {"the default stream is used while a blocking stream is capturing", "begins",
         .sentence = "CUDA refuses that (cudaErrorStreamCaptureImplicit). Capture on non-blocking streams."},
    [REASON_PARTNERS_DIFFER] = {.sentence = "NCCL pairs calls by their order alone, and may then hang or corrupt data.",
                                "make the partners issue the same calls in the same order"},
    [REASON_WAIT_CYCLE] = {.headline = "a cycle of waits"},
    [REASON_FLAG_OVERWRITTEN] = {.sentence = "The value that it waits for is overwritten before it looks.",
                                 "order the overwriting after the wait, or count upwards and wait with >="},
    [REASON_FLAG_NEVER_SET] = {.sentence = "No write that can still run gives that value.",
                               "write that value, from a stream that this wait does not hold up"},
    [REASON_COMM_ORDER] =
        {NULL, "first", "then", true,
         .sentence = "That hangs on a GPU that does not run both NCCL kernels at once. Use one order on all ranks."},
    [REASON_UNGROUPED_NCCL] =
        {NULL, "calls", "calls", true,
         .sentence = "NCCL may block the thread in the first call. Put group_start and group_end around them."},
    [REASON_AMBIGUOUS_RECORD] = {NULL, "records", "waits", true,
                                 .sentence = "The wait cannot rely on this record, and may hang if it gets it. Order "
                                             "the two calls with a barrier, or notify and await."},
    [REASON_NEVER_RECORDED] = {.first_role = "waits"},
    [REASON_OVERLAP] = {.first_role = "calls", .whose = true},
    [REASON_COPY_SIZES] = {.first_role = "copies",
                           .sentence =
                               "Both are checked in full, and the larger is timed. Give each region its `bytes`."},
    [REASON_INCOMPLETE] = {"the trace says that accesses or waits are missing from it",
                           .sentence = "It cannot be shown free of races. For that, check a trace from `skew record`."},
    [REASON_NO_OPS] = {"the trace has no ops",
                       .sentence = "That shows nothing about a program. If it is a recording, no GPU work was seen."},
    [REASON_UNSAFE_FREE] = {NULL, "uses", "frees",
                            .sentence = "That allocation got another block, by the allocator's luck. With this one, it "
                                        "would race with the use."},
    [REASON_THREADS_SHARE_COMM] = {NULL, "calls", "calls", true,
                                   .sentence = "NCCL pairs calls by their order alone, so timing decides which buffers "
                                               "meet. Give each thread a communicator of its own."},
    [REASON_THREAD_ORDERS_LEFT] = {"not every order of the host threads was checked", "calls", "calls", .whose = true},
    [REASON_OVER_BUDGET] = {.headline = UNEXPLORED},
    [REASON_MIXED_BLOCKING] =
        {UNEXPLORED,
         .sentence =
             "They were with all sends, broadcasts and reduces blocking, and with none, but not with only some."},
};

static const FindingOp *op_of(const TextDraft *text, uint32_t index) {
    return text->finding->ops && index < text->finding->ops->len ? &g_array_index(text->finding->ops, FindingOp, index)
                                                                 : NULL;
}

static const char *comm_of(const TextDraft *text, const Site *site) {
    return program_show(text->program, program_comm(text->program, site->op->comm)->name);
}

static GString *ranks_text(const TextDraft *text, const GArray *gpus) {
    GString *out = g_string_new(NULL);
    text_append_set(out, "rank", (const uint32_t *)gpus->data, gpus->len, text->plan->ranks);
    return out;
}

// Appends "collective 3 on 'world'", and the like.
static void append_match(const TextDraft *text, GString *out) {
    const Site *site = &text->finding->first;
    const Partners *partners = &text->finding->partners;
    OpKind kind = site->op->kind;
    ShortText number = text_count(partners->number + 1);
    if (kind == OP_BARRIER || op_is_collective(kind))
        g_string_append_printf(out, "%s %s on '%s'", kind == OP_BARRIER ? "barrier" : "collective", number.text,
                               comm_of(text, site));
    else
        g_string_append_printf(out, "%s %s from rank %u to rank %u on %s'%s'",
                               op_is_nccl(kind) ? "message"
                               : site->on_host  ? "notify"
                                                : "signal",
                               number.text, partners->from, partners->to, op_is_nccl(kind) ? "" : "flag ",
                               op_is_nccl(kind) ? comm_of(text, site) : program_show(text->program, site->op->object));
}

static void append_call(const TextDraft *text, GString *out, const FindingOp *call) {
    const Op *op = call->site.op;
    g_string_append_printf(out, "\t%s of %s bytes", OP_NAMES[op->kind], text_count(call->bytes).text);
    if (op->dtype)
        g_string_append_printf(out, ", %s", DTYPE_NAMES[op->dtype]);
    if (op->reduction)
        g_string_append_printf(out, ", %s", REDUCTION_NAMES[op->reduction]);
    if (call->root != NO_RANK)
        g_string_append_printf(out, ", root %u", call->root);
    if (op->detail)
        g_string_append_printf(out, ", tag '%s'", program_show(text->program, op->detail));
}

// A row for each different call, with the ranks that made it.
static void describe_partners(TextDraft *text, bool with_calls) {
    const FindingOp *call = NULL;
    for (uint32_t i = 0; i < MOST_PARTNER_ROWS && (call = op_of(text, i)); i++) {
        g_autoptr(GString) role = ranks_text(text, call->gpus);
        if (with_calls)
            append_call(text, role, call);
        text_row(text, role->str, &call->site, false);
    }
    if (op_of(text, MOST_PARTNER_ROWS))
        text_line(text, "and more");
}

static void describe_mismatch(TextDraft *text) {
    static const char *const differences[] = {"nothing", "op", "size", "dtype", "root", "tag", "reduction"};
    append_match(text, g_string_append(text->headline, "the partners of "));
    g_string_append_printf(text->headline, " differ in %s", differences[text->finding->partners.difference]);
    describe_partners(text, true);
    if (text->finding->second.op && text->finding->first.op->thread != text->finding->second.op->thread)
        g_string_append(text->fix, "; if two threads use the communicator, give each one of its own");
}

static void describe_absence(TextDraft *text) {
    static const OpKind opposites[OP_KIND_COUNT] = {
        [OP_SEND] = OP_RECV, [OP_RECV] = OP_SEND, [OP_AWAIT] = OP_NOTIFY, [OP_WAIT_SIGNAL] = OP_SIGNAL};
    const Finding *finding = text->finding;
    g_autoptr(GString) absent = ranks_text(text, finding->absent);
    const char *ending = finding->absent->len > 1 ? "" : "s";
    g_string_printf(text->headline, "%s never arrive%s at ", absent->str, ending);
    append_match(text, text->headline);
    if (finding->ops)
        describe_partners(text, false);
    else
        text_row(text, "latest", &finding->first, true);
    text_line(text, "That waits for ever: %s make%s %s of these calls, against %s.", absent->str, ending,
              text_count(finding->partners.number).text, text_count(finding->partners.most_calls).text);
    OpKind kind = finding->first.op->kind;
    g_string_printf(text->fix, "add the missing %s on %s, or remove the call that waits",
                    OP_NAMES[opposites[kind] ? opposites[kind] : kind], absent->str);
}

static void describe_cycle(TextDraft *text) {
    static const char *const verbs[WAIT_KINDS] = {[WAIT_FOR_PARTNER] = "waits for its partner",
                                                  [WAIT_FOR_EVENT] = "waits for",
                                                  [WAIT_IN_QUEUE] = "is queued behind",
                                                  [WAIT_FOR_HOST] = "is not issued until after"};
    uint32_t count = text->finding->ops->len;
    const char *role = "stuck";
    bool messages = false;
    for (uint32_t row = 0; row <= count; row++) {
        const FindingOp *op = &g_array_index(text->finding->ops, FindingOp, row < count ? row : 0);
        if (row < MOST_CYCLE_ROWS || row == count)
            text_row(text, role, &op->site, true);
        else if (row == MOST_CYCLE_ROWS)
            text_line(text, "and so on, through %u more ops", count - MOST_CYCLE_ROWS);
        role = verbs[op->wait];
        messages |= op->site.op->kind == OP_SEND;
    }
    g_string_assign(text->fix, messages
                                   ? "put the send and the recv in one group, or let one side receive first"
                                   : "issue these ops in one order on every rank, or put them on separate streams");
}

static void describe_stuck_flag(TextDraft *text) {
    const Site *wait = &text->finding->first;
    g_string_printf(text->headline, "flag '%s' of GPU %u %s at %" PRId64 ", which does not end the wait for it",
                    program_show(text->program, wait->op->object), wait->gpu,
                    text->finding->kind == FINDING_DEADLOCK ? "stays" : "seems to stay", text->finding->flag_value);
    const FindingOp *write = NULL;
    for (uint32_t i = 0; (write = op_of(text, i)); i++)
        text_row(text, text_format("writes %" PRId64, write->site.op->value).text, &write->site, true);
    text_row(text, text_format("waits for %s %" PRId64, wait->op->equals ? "==" : ">=", wait->op->value).text, wait,
             true);
}

static void describe_overlap(TextDraft *text) {
    OpKind kind = text->finding->first.op->kind;
    g_string_printf(text->headline,
                    "the `src` and `dst` of %s overlap in '%s', and not as NCCL's in-place form has them",
                    OP_NAMES[kind], program_show(text->program, text->finding->views[0]));
    text_line(text, "Keep them apart%s.",
              kind == OP_ALL_TO_ALL ? ""
              : kind == OP_ALL_GATHER || kind == OP_REDUCE_SCATTER
                  ? ", or make the smaller exactly this rank's slice of the larger"
                  : ", or make them the same region");
}

static void describe_unsafe_free(TextDraft *text) {
    const Finding *finding = text->finding;
    const char *block = program_show(text->program, finding->views[0]),
               *user = program_show(text->program, finding->first.op->stream),
               *owner = program_show(text->program, finding->second.op->stream);
    g_autofree char *pool = advice_queue(text->program, &finding->second),
                    *queue = advice_queue(text->program, &finding->first);
    g_string_printf(text->headline, "'%.*s' (%s) goes back to the pool of %s while %s may still use it",
                    (int)strcspn(block, "#"), block, text_bytes((double)finding->bytes).text, pool, queue);
    text_row(text, "could get it", &op_of(text, 0)->site, false);
    text_row(text, "and overwrite it", &op_of(text, 1)->site, false);
    g_string_printf(text->fix,
                    "call record_stream with stream %s on it, or make stream %s wait for that before the free", user,
                    owner);
}

static void advise_join(TextDraft *text) {
    const Op *captured = text->finding->first.op, *end = text->finding->second.op;
    g_autofree char *source = advice_place(text->program, captured), *place = advice_place(text->program, end);
    g_string_printf(text->fix, "record an event on %s after %s, and wait for it on %s before %s",
                    program_show(text->program, captured->stream), source, program_show(text->program, end->stream),
                    place);
}

static void describe_particulars(TextDraft *text) {
    const Finding *finding = text->finding;
    const Program *program = text->program;
    const Site *first = &finding->first, *second = &finding->second;
    switch (finding->reason) {
    case REASON_UNJOINED_CAPTURE:
        advise_join(text);
        break;
    case REASON_DEFAULT_IN_CAPTURE:
        text_row(text, "runs", &op_of(text, 0)->site, false);
        break;
    case REASON_PARTNERS_DIFFER:
        describe_mismatch(text);
        break;
    case REASON_PARTNER_ABSENT:
        describe_absence(text);
        break;
    case REASON_WAIT_CYCLE:
        describe_cycle(text);
        break;
    case REASON_FLAG_OVERWRITTEN:
    case REASON_FLAG_NEVER_SET:
        describe_stuck_flag(text);
        break;
    case REASON_COMM_ORDER:
        g_string_printf(text->headline, "GPUs %u and %u use communicators '%s' and '%s' in opposite orders",
                        second->gpu, op_of(text, 0)->site.gpu, comm_of(text, first), comm_of(text, second));
        text_row(text, "but first", &op_of(text, 0)->site, true);
        break;
    case REASON_UNGROUPED_NCCL:
        g_string_printf(text->headline, "one thread drives NCCL ops on GPUs %u and %u without a group", first->gpu,
                        second->gpu);
        break;
    case REASON_AMBIGUOUS_RECORD:
        g_string_printf(text->headline, "event '%s' may be recorded before or after the wait for it is issued",
                        program_show(program, second->op->object));
        break;
    case REASON_NEVER_RECORDED:
        g_string_printf(text->headline, "event '%s' is never recorded before this wait, so the wait does nothing",
                        program_show(program, first->op->object));
        text_line(text, "Record the event on an earlier line, or check its name%s.",
                  first->op->has_from ? " and `from`" : "");
        break;
    case REASON_OVERLAP:
        describe_overlap(text);
        break;
    case REASON_COPY_SIZES:
        g_string_printf(text->headline, "a copy's `src` has %s bytes and its `dst` %s",
                        text_count(finding->copy_bytes[0]).text, text_count(finding->copy_bytes[1]).text);
        break;
    case REASON_UNSAFE_FREE:
        describe_unsafe_free(text);
        break;
    case REASON_THREADS_SHARE_COMM:
        g_string_printf(text->headline, "two threads use communicator '%s' in no fixed order",
                        comm_of(text, &op_of(text, 0)->site));
        break;
    case REASON_THREAD_ORDERS_LEFT:
        text_line(text,
                  "Nothing orders these two calls, and there may be more such. %s orders were checked, within the "
                  "budget of %s ops. Order them, or record fewer steps.",
                  text_count(finding->search.interleavings).text, text_count(finding->search.budget).text);
        break;
    case REASON_OVER_BUDGET:
        text_line(text,
                  "%s interleavings were checked, within the budget of %s ops. Fewer ranks or iterations have fewer, "
                  "and flags that only count up, from one writer, have one.",
                  text_count(finding->search.interleavings).text, text_count(finding->search.budget).text);
        break;
    default:
        break;
    }
}

void describe_order_fault(TextDraft *text) {
    const Finding *finding = text->finding;
    const __typeof__(*FIXED) *fixed = &FIXED[finding->reason];
    g_string_assign(text->headline, fixed->headline ? fixed->headline : "");
    g_string_assign(text->fix, fixed->fix ? fixed->fix : "");
    if (fixed->first_role)
        text_row(text, fixed->first_role, &finding->first, fixed->whose);
    if (fixed->second_role)
        text_row(text, fixed->second_role, &finding->second, fixed->whose);
    describe_particulars(text);
    if (fixed->sentence)
        text_line(text, "%s", fixed->sentence);
}
