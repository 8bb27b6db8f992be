// Partners that disagree, and partners that never come.
#include "sim/order/meeting.h"

// Of the different calls in one match, a finding keeps no more than this.
enum { MOST_CALLS_KEPT = 16 };

static Site seat_site(const Plan *plan, const Channel *channel, const Meeting *meeting, uint32_t seat) {
    const Arrival *arrival = &meeting->seats[seat];
    return (Site){.op = arrival->op,
                  .rank = arrival->rank,
                  .gpu = seat_gpu(plan, channel, seat),
                  .on_host = channel->type == CHANNEL_BARRIER || channel->type == CHANNEL_NOTIFY};
}

// NO_RANK for an op that has none.
static uint32_t root_of(const Plan *plan, const Channel *channel, const Meeting *meeting, uint32_t seat) {
    const Op *op = meeting->seats[seat].op;
    return op->kind == OP_BROADCAST || op->kind == OP_REDUCE
               ? plan_resolve(plan, op->peer, seat_gpu(plan, channel, seat))
               : NO_RANK;
}

// What one seat's call disagrees on. A `dtype` or `tag` that is left out agrees with any.
static Difference disagreement(const Plan *plan, const Channel *channel, const Meeting *meeting, uint32_t seat) {
    const Arrival *first = &meeting->seats[meeting->first], *other = &meeting->seats[seat];
    if (channel->type == CHANNEL_COLLECTIVE && first->op->kind != other->op->kind)
        return DIFFERS_IN_OP;
    if (first->bytes != other->bytes)
        return DIFFERS_IN_SIZE;
    if (other->op->dtype && other->op->dtype != meeting->dtype)
        return DIFFERS_IN_DTYPE;
    if (root_of(plan, channel, meeting, meeting->first) != root_of(plan, channel, meeting, seat))
        return DIFFERS_IN_ROOT;
    return other->op->detail && other->op->detail != meeting->tag ? DIFFERS_IN_TAG : DIFFERS_IN_NOTHING;
}

void meeting_compare(const Plan *plan, const Channel *channel, Meeting *meeting, uint32_t seat) {
    const Op *op = meeting->seats[seat].op;
    meeting->dtype = meeting->dtype ? meeting->dtype : op->dtype;
    meeting->tag = meeting->tag ? meeting->tag : op->detail;
    meeting->mismatched |= disagreement(plan, channel, meeting, seat) != DIFFERS_IN_NOTHING;
}

// Adds each different call, with the GPUs that made it.
static void add_calls(Finding *finding, const Plan *plan, const Channel *channel, const Meeting *meeting) {
    g_autofree bool *added = g_new0(bool, channel->seat_count);
    for (uint32_t seat = 0, calls = 0; seat < channel->seat_count && calls < MOST_CALLS_KEPT; seat++) {
        const Arrival *call = &meeting->seats[seat];
        if (!call->op || added[seat])
            continue;
        FindingOp op = {seat_site(plan, channel, meeting, seat), .gpus = g_array_new(false, false, sizeof(uint32_t)),
                        call->bytes, root_of(plan, channel, meeting, seat)};
        for (uint32_t other = seat; other < channel->seat_count; other++) {
            if (meeting->seats[other].op == call->op && meeting->seats[other].bytes == call->bytes &&
                root_of(plan, channel, meeting, other) == op.root) {
                added[other] = true;
                g_array_append_vals(op.gpus, &(uint32_t){seat_gpu(plan, channel, other)}, 1);
            }
        }
        g_array_sort(op.gpus, compare_numbers);
        finding_add_op(finding, op);
        calls++;
    }
}

void meeting_report_mismatch(Stepper *stepper, Channel *channel, const Meeting *meeting, uint64_t number) {
    const Plan *plan = stepper->plan;
    Difference what = DIFFERS_IN_NOTHING;
    uint32_t seat = 0;
    while (!channel->mismatched && (!meeting->seats[seat].op || !(what = disagreement(plan, channel, meeting, seat))))
        seat++;
    if (!what)
        return;
    channel->mismatched = true;
    Site first = seat_site(plan, channel, meeting, meeting->first), second = seat_site(plan, channel, meeting, seat);
    Finding *finding = findings_note(stepper->findings, FINDING_MISMATCH, REASON_PARTNERS_DIFFER, &first, &second);
    if (!finding)
        return;
    finding->partners = (Partners){number, 0, channel->gpus[SEAT_FROM], channel->gpus[SEAT_TO], what};
    add_calls(finding, plan, channel, meeting);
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
    Finding *finding = findings_note(stepper->findings, FINDING_DEADLOCK, REASON_PARTNER_ABSENT, &waiter, NULL);
    if (!finding)
        return;
    finding->needs_absence = true;
    finding->partners = (Partners){least, most, channel->gpus[SEAT_FROM], channel->gpus[SEAT_TO], DIFFERS_IN_NOTHING};
    finding->absent = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t seat = 0; seat < channel->seat_count; seat++)
        if (channel->calls[seat] == least)
            g_array_append_vals(finding->absent, &(uint32_t){seat_gpu(plan, channel, seat)}, 1);
    g_array_sort(finding->absent, compare_numbers);
    if (meeting)
        add_calls(finding, plan, channel, meeting);
}
