#include "sim/engine/outcome.h"

#include <string.h>

#define ARRAYS(outcome)                                                                                                \
    {                                                                                                                  \
        (outcome)->gpus, (outcome)->links, (outcome)->damage, (outcome)->margins, (outcome)->probed, (outcome)->met,   \
            (outcome)->path, (outcome)->timeline.spans, (outcome)->timeline.critical, (outcome)->timeline.loads,       \
            (outcome)->timeline.ranks                                                                                  \
    }

void outcome_init(Outcome *outcome) {
    *outcome =
        (Outcome){.gpus = g_array_new(false, true, sizeof(SkewGpuTime)),
                  .links = g_array_new(false, false, sizeof(LinkUse)),
                  .damage = g_array_new(false, false, sizeof(Damage)),
                  .margins = g_array_new(false, true, sizeof(Margin)),
                  .probed = g_array_new(false, false, sizeof(Interval)),
                  .met = g_array_new(false, false, sizeof(bool)),
                  .path = g_array_new(false, false, sizeof(PathSegment)),
                  .timeline = {g_array_new(false, false, sizeof(TimeSpan)), g_array_new(false, false, sizeof(uint32_t)),
                               g_array_new(false, false, sizeof(LinkLoad)), g_array_new(false, false, sizeof(uint32_t)),
                               PICOS_NEVER, PICOS_NEVER}};
}

void outcome_clear(Outcome *outcome) {
    GArray *arrays[] = ARRAYS(outcome);
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++)
        g_array_unref(arrays[i]);
}

void outcome_pack(const Outcome *outcome, GByteArray *bytes) {
    g_byte_array_append(bytes, (const guint8 *)outcome, sizeof *outcome);
    GArray *arrays[] = ARRAYS(outcome);
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++) {
        g_byte_array_append(bytes, (const guint8 *)&arrays[i]->len, sizeof arrays[i]->len);
        if (arrays[i]->len)
            g_byte_array_append(bytes, (const guint8 *)arrays[i]->data,
                                arrays[i]->len * g_array_get_element_size(arrays[i]));
    }
}

void outcome_unpack(Outcome *outcome, const GByteArray *bytes) {
    const guint8 *at = bytes->data;
    Outcome sent; // its arrays are the sender's
    memcpy(&sent, at, sizeof sent);
    at += sizeof sent;
    outcome->summary = sent.summary;
    outcome->timeline.spans_cut = sent.timeline.spans_cut;
    outcome->timeline.loads_cut = sent.timeline.loads_cut;
    GArray *arrays[] = ARRAYS(outcome);
    for (size_t i = 0; i < G_N_ELEMENTS(arrays); i++) {
        guint count = 0;
        memcpy(&count, at, sizeof count);
        g_array_append_vals(arrays[i], at + sizeof count, count);
        at += sizeof count + (size_t)count * g_array_get_element_size(arrays[i]);
    }
}
