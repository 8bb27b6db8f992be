// Partners that disagree, and partners that never come.
#include "sim/order/match.h"

// Of the different calls in one match, a finding keeps no more than this.
enum { MOST_CALLS_KEPT = 16 };

static Site participant_site(const Plan *plan, const Channel *channel, const Match *match, uint32_t participant) {
    const Arrival *arrival = &match->participants[participant];
    return (Site){.op = arrival->op,
                  .rank = arrival->rank,
                  .gpu = participant_gpu(plan, channel, participant),
                  .on_host = channel->type == CHANNEL_BARRIER || channel->type == CHANNEL_NOTIFY};
}

// NO_RANK for an op that has none.
static uint32_t root_of(const Plan *plan, const Channel *channel, const Match *match, uint32_t participant) {
    const Op *op = match->participants[participant].op;
    return op->kind == OP_BROADCAST || op->kind == OP_REDUCE
               ? plan_resolve(plan, op->peer, participant_gpu(plan, channel, participant))
               : NO_RANK;
}

// What one participant's call disagrees on. A `dtype`, `reduction` or `tag` that is left out agrees with any.
static Difference disagreement(const Plan *plan, const Channel *channel, const Match *match, uint32_t participant) {
    const Arrival *first = &match->participants[match->first], *other = &match->participants[participant];
    if (channel->type == CHANNEL_COLLECTIVE && first->op->kind != other->op->kind)
        return DIFFERS_IN_OP;
    if (first->bytes != other->bytes)
        return DIFFERS_IN_SIZE;
    if (other->op->dtype && other->op->dtype != match->dtype)
        return DIFFERS_IN_DTYPE;
    if (other->op->reduction && other->op->reduction != match->reduction)
        return DIFFERS_IN_REDUCTION;
    if (root_of(plan, channel, match, match->first) != root_of(plan, channel, match, participant))
        return DIFFERS_IN_ROOT;
    return other->op->detail && other->op->detail != match->tag ? DIFFERS_IN_TAG : DIFFERS_IN_NOTHING;
}

void match_compare(const Plan *plan, const Channel *channel, Match *match, uint32_t participant) {
    const Op *op = match->participants[participant].op;
    match->dtype = match->dtype ? match->dtype : op->dtype;
    match->reduction = match->reduction ? match->reduction : op->reduction;
    match->tag = match->tag ? match->tag : op->detail;
    match->mismatched |= disagreement(plan, channel, match, participant) != DIFFERS_IN_NOTHING;
}

// Adds each different call, with the GPUs that made it.
static void add_calls(Finding *finding, const Plan *plan, const Channel *channel, const Match *match) {
    g_autofree bool *added = g_new0(bool, channel->participant_count);
    for (uint32_t participant = 0, calls = 0; participant < channel->participant_count && calls < MOST_CALLS_KEPT;
         participant++) {
        const Arrival *call = &match->participants[participant];
        if (!call->op || added[participant])
            continue;
        FindingOp op = {participant_site(plan, channel, match, participant),
                        .gpus = g_array_new(false, false, sizeof(uint32_t)), call->bytes,
                        root_of(plan, channel, match, participant)};
        for (uint32_t other = participant; other < channel->participant_count; other++) {
            if (match->participants[other].op == call->op && match->participants[other].bytes == call->bytes &&
                root_of(plan, channel, match, other) == op.root) {
                added[other] = true;
                g_array_append_vals(op.gpus, &(uint32_t){participant_gpu(plan, channel, other)}, 1);
            }
        }
        g_array_sort(op.gpus, compare_numbers);
        finding_add_op(finding, op);
        calls++;
    }
}

void match_report_mismatch(Stepper *stepper, Channel *channel, const Match *match, uint64_t number) {
    const Plan *plan = stepper->plan;
    Difference what = DIFFERS_IN_NOTHING;
    uint32_t participant = 0;
    while (!channel->mismatched &&
           (!match->participants[participant].op || !(what = disagreement(plan, channel, match, participant))))
        participant++;
    if (!what)
        return;
    channel->mismatched = true;
    Site first = participant_site(plan, channel, match, match->first),
         second = participant_site(plan, channel, match, participant);
    Finding *finding = findings_note(stepper->findings, FINDING_MISMATCH, REASON_PARTNERS_DIFFER, &first, &second);
    if (!finding)
        return;
    finding->partners = (Partners){number, 0, channel->gpus[PARTICIPANT_FROM], channel->gpus[PARTICIPANT_TO], what};
    add_calls(finding, plan, channel, match);
}

void channel_report_absence(Stepper *stepper, const Channel *channel) {
    const Plan *plan = stepper->plan;
    uint64_t least = UINT64_MAX, most = 0;
    for (uint32_t participant = 0; participant < channel->participant_count; participant++) {
        least = MIN(least, channel->calls[participant]);
        most = MAX(most, channel->calls[participant]);
    }
    if (least == most || (channel->type > CHANNEL_MESSAGE && channel->calls[PARTICIPANT_FROM] == most))
        return;
    const Match *match = channel->closed < channel->count ? channel->open[channel->closed] : NULL;
    Site waiter = match ? participant_site(plan, channel, match, match->first) : channel->latest;
    Finding *finding = findings_note(stepper->findings, FINDING_DEADLOCK, REASON_PARTNER_ABSENT, &waiter, NULL);
    if (!finding)
        return;
    finding->needs_absence = true;
    finding->partners =
        (Partners){least, most, channel->gpus[PARTICIPANT_FROM], channel->gpus[PARTICIPANT_TO], DIFFERS_IN_NOTHING};
    finding->absent = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t participant = 0; participant < channel->participant_count; participant++)
        if (channel->calls[participant] == least)
            g_array_append_vals(finding->absent, &(uint32_t){participant_gpu(plan, channel, participant)}, 1);
    g_array_sort(finding->absent, compare_numbers);
    if (match)
        add_calls(finding, plan, channel, match);
}
