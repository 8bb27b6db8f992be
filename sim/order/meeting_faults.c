// Partners that disagree, and partners that never come.
#include "sim/base/text.h"
#include "sim/order/meeting.h"

enum { MOST_ROWS = 8 };

static Site seat_site(const Plan *plan, const Channel *channel, const Meeting *meeting, uint32_t seat) {
    const Arrival *arrival = &meeting->seats[seat];
    return (Site){.op = arrival->op,
                  .rank = arrival->rank,
                  .gpu = seat_gpu(plan, channel, seat),
                  .on_host = channel->type == CHANNEL_BARRIER || channel->type == CHANNEL_NOTIFY};
}

// UINT32_MAX for an op that has none.
static uint32_t root_of(const Plan *plan, const Channel *channel, const Meeting *meeting, uint32_t seat) {
    const Op *op = meeting->seats[seat].op;
    return op->kind == OP_BROADCAST || op->kind == OP_REDUCE
               ? plan_resolve(plan, op->peer, seat_gpu(plan, channel, seat))
               : UINT32_MAX;
}

// What one seat's call disagrees on, or NULL. A `dtype` or `tag` that is left out agrees with any.
static const char *disagreement(const Plan *plan, const Channel *channel, const Meeting *meeting, uint32_t seat) {
    const Arrival *first = &meeting->seats[meeting->first], *other = &meeting->seats[seat];
    if (channel->type == CHANNEL_COLLECTIVE && first->op->kind != other->op->kind)
        return "op";
    if (first->bytes != other->bytes)
        return "size";
    if (other->op->dtype && other->op->dtype != meeting->dtype)
        return "dtype";
    if (root_of(plan, channel, meeting, meeting->first) != root_of(plan, channel, meeting, seat))
        return "root";
    return other->op->detail && other->op->detail != meeting->tag ? "tag" : NULL;
}

void meeting_compare(const Plan *plan, const Channel *channel, Meeting *meeting, uint32_t seat) {
    const Op *op = meeting->seats[seat].op;
    meeting->dtype = meeting->dtype ? meeting->dtype : op->dtype;
    meeting->tag = meeting->tag ? meeting->tag : op->detail;
    meeting->mismatched |= disagreement(plan, channel, meeting, seat) != NULL;
}

static void append_gpus(GString *out, const Plan *plan, GArray *gpus) {
    g_array_sort(gpus, compare_numbers);
    text_append_set(out, "rank", (const uint32_t *)gpus->data, gpus->len, plan->ranks);
}

static void append_call(GString *out, const Plan *plan, const Channel *channel, const Meeting *meeting, uint32_t seat) {
    const Arrival *call = &meeting->seats[seat];
    g_string_append_printf(out, "\t%s", OP_NAMES[call->op->kind]);
    g_string_append_printf(out, " of %s bytes", text_count(call->bytes).text);
    if (call->op->dtype)
        g_string_append_printf(out, ", %s", DTYPE_NAMES[call->op->dtype]);
    if (root_of(plan, channel, meeting, seat) != UINT32_MAX)
        g_string_append_printf(out, ", root %u", root_of(plan, channel, meeting, seat));
    if (call->op->detail)
        g_string_append_printf(out, ", tag '%s'", program_show(plan->program, call->op->detail));
}

// A row for each different call, with the ranks that made it.
static void add_rows(Finding *finding, const Plan *plan, const Channel *channel, const Meeting *meeting,
                     bool with_calls) {
    g_autofree bool *shown = g_new0(bool, channel->seat_count);
    uint32_t rows = 0;
    for (uint32_t seat = 0; seat < channel->seat_count; seat++) {
        const Arrival *call = &meeting->seats[seat];
        if (!call->op || shown[seat])
            continue;
        if (rows++ == MOST_ROWS) {
            finding_line(finding, "and more");
            return;
        }
        g_autoptr(GArray) gpus = g_array_new(false, false, sizeof(uint32_t));
        for (uint32_t other = seat; other < channel->seat_count; other++) {
            if (meeting->seats[other].op == call->op && meeting->seats[other].bytes == call->bytes &&
                root_of(plan, channel, meeting, other) == root_of(plan, channel, meeting, seat)) {
                shown[other] = true;
                g_array_append_vals(gpus, &(uint32_t){seat_gpu(plan, channel, other)}, 1);
            }
        }
        g_autoptr(GString) role = g_string_new(NULL);
        append_gpus(role, plan, gpus);
        if (with_calls)
            append_call(role, plan, channel, meeting, seat);
        Site site = seat_site(plan, channel, meeting, seat);
        finding_row(finding, plan->program, role->str, &site, false);
    }
}

// Names a channel's meeting of this number, from 0.
static char *meeting_name(const Plan *plan, const Channel *channel, uint64_t number) {
    const char *comm = program_show(plan->program, program_comm(plan->program, channel->comm)->name);
    if (channel->type <= CHANNEL_BARRIER)
        return g_strdup_printf("%s %s on '%s'", channel->type == CHANNEL_BARRIER ? "barrier" : "collective",
                               text_count(number + 1).text, comm);
    const char *noun = channel->type == CHANNEL_NOTIFY ? "notify" : "signal";
    bool message = channel->type == CHANNEL_MESSAGE;
    return g_strdup_printf("%s %s from rank %u to rank %u on %s'%s'", message ? "message" : noun,
                           text_count(number + 1).text, channel->gpus[SEAT_FROM], channel->gpus[SEAT_TO],
                           message ? "" : "flag ",
                           message ? comm : program_show(plan->program, channel->latest.op->object));
}

void meeting_report_mismatch(Stepper *stepper, Channel *channel, const Meeting *meeting, uint64_t number) {
    const Plan *plan = stepper->plan;
    const char *what = NULL;
    uint32_t seat = 0;
    while (!channel->mismatched && (!meeting->seats[seat].op || !(what = disagreement(plan, channel, meeting, seat))))
        seat++;
    if (!what)
        return;
    channel->mismatched = true;
    Site first = seat_site(plan, channel, meeting, meeting->first), second = seat_site(plan, channel, meeting, seat);
    g_autofree char *name = meeting_name(plan, channel, number);
    Finding *finding = findings_note(stepper->findings, FINDING_MISMATCH, &first, &second,
                                     "the partners of %s differ in %s", name, what);
    if (!finding)
        return;
    add_rows(finding, plan, channel, meeting, true);
    finding_line(finding, "NCCL pairs calls by their order alone, and may then hang or corrupt data.");
    finding_line(finding, "fix: make the partners issue the same calls in the same order");
}

void channel_report_absence(Stepper *stepper, const Channel *channel) {
    const Plan *plan = stepper->plan;
    uint64_t least = UINT64_MAX, most = 0;
    for (uint32_t seat = 0; seat < channel->seat_count; seat++) {
        least = MIN(least, channel->calls[seat]);
        most = MAX(most, channel->calls[seat]);
    }
    if (least == most || (channel->type > CHANNEL_MESSAGE && channel->calls[SEAT_FROM] == most))
        return;
    const Meeting *meeting = channel->closed < channel->open->len ? channel->open->pdata[channel->closed] : NULL;
    Site waiter = meeting ? seat_site(plan, channel, meeting, meeting->first) : channel->latest;
    g_autoptr(GArray) gpus = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t seat = 0; seat < channel->seat_count; seat++)
        if (channel->calls[seat] == least)
            g_array_append_vals(gpus, &(uint32_t){seat_gpu(plan, channel, seat)}, 1);
    g_autoptr(GString) absent = g_string_new(NULL);
    append_gpus(absent, plan, gpus);
    g_autofree char *name = meeting_name(plan, channel, least);
    Finding *finding = findings_note(stepper->findings, FINDING_DEADLOCK, &waiter, NULL, "%s never arrive%s at %s",
                                     absent->str, gpus->len > 1 ? "" : "s", name);
    if (!finding)
        return;
    finding->needs_absence = true;
    if (meeting)
        add_rows(finding, plan, channel, meeting, false);
    else
        finding_row(finding, plan->program, "latest", &waiter, true);
    OpKind kind = waiter.op->kind;
    const OpKind opposites[OP_KIND_COUNT] = {
        [OP_SEND] = OP_RECV, [OP_RECV] = OP_SEND, [OP_AWAIT] = OP_NOTIFY, [OP_WAIT_SIGNAL] = OP_SIGNAL};
    finding_line(finding, "That waits for ever: %s make%s %s of these calls, against %s.", absent->str,
                 gpus->len > 1 ? "" : "s", text_count(least).text, text_count(most).text);
    finding_line(finding, "fix: add the missing %s on %s, or remove the call that waits",
                 OP_NAMES[channel->type > CHANNEL_BARRIER ? opposites[kind] : kind], absent->str);
}
