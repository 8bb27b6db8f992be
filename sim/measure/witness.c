// Where a race goes wrong in the simulation by itself, its witness has no delay, and so would force nothing on a
// machine whose timing differs.
#include "sim/explore/explore.h"
#include "sim/measure/measurement.h"

static bool is_noted(const SkewDelays *witness, const Reported *reported) {
    g_autofree char *note = witness_note(reported);
    return g_strcmp0(witness->note, note) == 0;
}

SkewDelays *witness_for_hardware(const SkewDelays *witness, const SkewCheck *check, GPtrArray *notes) {
    SkewDelays *delays = delays_copy(witness);
    const Finding *finding = NULL;
    for (uint32_t i = 0; i < check->findings->len && delays_total_us(witness) == 0; i++) {
        const Reported *reported = &g_array_index(check->findings, Reported, i);
        if (reported->finding->kind >= FINDING_RACE && (!finding || is_noted(witness, reported)))
            finding = reported->finding;
        if (finding && is_noted(witness, reported))
            break;
    }
    if (!finding)
        return delays;
    const Program *program = check->plan->program;
    delays_add(delays, program, &finding->first, PHASE_END, picos_from_us(1));
    GString *note = g_string_new("the witness has no delay, so one was added to the end of ");
    site_append_op(note, program, &finding->first);
    g_ptr_array_add(notes, g_string_free(note, false));
    return delays;
}
