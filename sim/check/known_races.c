#include "sim/check/known_races.h"

// Both ops must be of `kind`, and have a stack that matches `stack`. The same function can hold a real race, so each
// entry is as narrow as the harmless one allows.
static const struct {
    OpKind kind;
    Hazard hazard;
    uint64_t most_bytes;
    const char *stack, *reason;
} KNOWN_RACES[] = {
    {OP_RECV, HAZARD_WAW, 8, "pipelining/schedules\\.py:\\d+ in (\\w+\\.)?_(initialize_(pp_)?stages?|warmup_p2p)$",
     "PyTorch's pipeline warms NCCL up by receiving from both neighbours into one word, which nobody reads"},
};

static bool comes_from(const Program *program, const Op *op, OpKind kind, const char *stack) {
    return op->kind == kind &&
           g_regex_match_simple(stack, program_text(program, program_stack(program, op)), G_REGEX_MULTILINE, 0);
}

const char *known_race_reason(const Program *program, const Finding *finding) {
    for (size_t i = 0; finding->kind == FINDING_RACE && i < G_N_ELEMENTS(KNOWN_RACES); i++)
        if (finding->hazard == KNOWN_RACES[i].hazard && finding->to - finding->from <= KNOWN_RACES[i].most_bytes &&
            comes_from(program, finding->first.op, KNOWN_RACES[i].kind, KNOWN_RACES[i].stack) &&
            comes_from(program, finding->second.op, KNOWN_RACES[i].kind, KNOWN_RACES[i].stack))
            return KNOWN_RACES[i].reason;
    return NULL;
}
