#include "sim/check/replay.h"

static void retire(void *context, Buffer *buffer) {
    Replay *replay = context;
    g_autofree Contents *contents = shadow_of(buffer)->data;
    if (replay->final && !buffer->freed_on) {
        Reading reading = contents_read(contents ? contents : &(Contents){0}, &(Span){.end = buffer->alloc.op->bytes});
        replay->final(replay->detector.context, &buffer->alloc, &reading);
    }
    if (contents)
        contents_clear(contents);
    shadow_retire(NULL, buffer);
}

bool replay_begin(Replay *replay, const SkewCheck *check, GError **error) {
    replay->detector.findings = replay->findings = findings_new(check->plan->program, check->plan->ranks);
    StepperOptions options = {
        .footprints = true, .clocks = true, .exact_homes = check->exact_homes, .retire = retire, .context = replay};
    return (replay->reference = reference_new(check->plan, &options, replay->findings, error));
}

void replay_clear(Replay *replay) {
    replay->final = NULL;
    reference_free(replay->reference);
    detector_clear(&replay->detector);
    findings_free(replay->findings);
}

void apply_write(Contents *contents, const Access *access, uint64_t data, const Site *writer) {
    if (access->mode == MODE_WRITE || access->mode == MODE_ATOMIC)
        (access->mode == MODE_WRITE ? contents_write : contents_add)(contents, &access->span, data, writer);
}

// A footprint has its accesses in the order of their modes.
bool replay_accesses(const Footprint *footprint, uint64_t data, const bool *watched, Reading *readings) {
    for (uint32_t i = 0; i < footprint->count; i++) {
        const Access *access = &footprint->accesses[i];
        if (!is_watched(watched, access))
            continue;
        if (span_rows(&access->span) > MOST_ROWS_FOLLOWED)
            return false;
        Shadow *shadow = shadow_of(access->buffer);
        if (!shadow->data)
            shadow->data = g_new0(Contents, 1);
        if (access->mode == MODE_READ)
            readings[i] = contents_read(shadow->data, &access->span);
        apply_write(shadow->data, access, data, &footprint->site);
    }
    return true;
}
