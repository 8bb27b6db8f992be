// Sets the times side by side, and says which of them the run on hardware cannot speak for.
#include "sim/measure/compare.h"

#include "sim/trace/trace.h"

#include <math.h>

typedef struct {
    Picos first_start, sum;
    uint64_t count;
} Tally;

static void tally_spans(const Timeline *timeline, IdMap *tallies) {
    for (uint32_t i = 0; i < timeline->spans->len; i++) {
        const TimeSpan *span = &g_array_index(timeline->spans, TimeSpan, i);
        if (span->end == PICOS_NEVER || span->kind != (span->site.op->kind == OP_HOST ? SPAN_HOST : SPAN_STREAM))
            continue;
        Tally *tally = idmap_ensure(tallies, id_pair(span->site.op->line, span->site.rank), sizeof *tally);
        if (!tally->count++)
            tally->first_start = span->start;
        tally->sum += span->end - span->start;
    }
}

static const char *why_unjudged(const Measurement *measurement, const MeasuredOp *op) {
    bool shared = measurement_is_shared(measurement), is_held = op->work == WORK_KERNEL || op->work == WORK_HOST;
    bool in_device = op->work == WORK_MEMSET || op->work == WORK_DEVICE_COPY;
    if (shared && !is_held && !(in_device && op->alone))
        return "ranks shared a device";
    if (op->work == WORK_COLLECTIVE && measurement->collectives == CARRIER_RING)
        return "the backend's ring stood in for NCCL";
    if (op->finely_cut)
        return "buffers are cut so finely that stamping them takes time";
    return op->resized ? "buffers were resized" : NULL;
}

static double time_out_us(const ComparedOp *op) {
    return op->unjudged ? -1 : fabs(op->us - op->measured->us) * (double)op->measured->count;
}

static int worst_first(const void *a, const void *b) {
    return (time_out_us(a) < time_out_us(b)) - (time_out_us(a) > time_out_us(b));
}

static bool compare_ops(SkewComparison *comparison, GError **error) {
    const Measurement *measurement = comparison->measurement;
    const Program *program = comparison->run->check->plan->program;
    IdMap tallies = {0};
    tally_spans(&comparison->run->outcome.timeline, &tallies);
    bool fine = true;
    for (uint32_t i = 0; i < measurement->ops->len && fine; i++) {
        const MeasuredOp *measured = &g_array_index(measurement->ops, MeasuredOp, i);
        const Tally *tally = idmap_get(&tallies, id_pair(measured->line, measured->rank));
        ComparedOp op = {program_op_on_line(program, measured->line), measured, -1, -1,
                         "the simulation did not get there"};
        fine =
            op.op || fail_at(error, measurement->file, 0, "it times line %u, where %s has no op; run `skew hw` again",
                             measured->line, program->shown_file);
        if (measured->work >= WORK_EVENT)
            continue;
        if (tally)
            op = (ComparedOp){op.op, measured, picos_to_us(tally->first_start),
                              picos_to_us(tally->sum) / (double)tally->count, why_unjudged(measurement, measured)};
        comparison->judged += !op.unjudged;
        comparison->op_error += op.unjudged ? 0 : fabs(relative_error(op.us, measured->us));
        comparison->total_unjudged = comparison->total_unjudged ? comparison->total_unjudged : op.unjudged;
        g_array_append_val(comparison->ops, op);
    }
    idmap_clear(&tallies, g_free);
    comparison->op_error /= MAX(comparison->judged, 1);
    g_array_sort(comparison->ops, worst_first);
    return fine;
}

static SkewDelays *stretch_delays(const Measurement *measurement) {
    SkewDelays *delays = delays_copy(measurement->delays);
    delays->file = g_strdup(measurement->file);
    for (uint32_t i = 0; i < delays->delays->len; i++) {
        Delay *delay = &g_array_index(delays->delays, Delay, i);
        delay->us = fmin(delay->us * measurement->stretch, MAX_US);
    }
    return delays;
}

static void warn_of_other_system(const SkewComparison *comparison) {
    const SkewSystem *system = comparison->run->system;
    const char *builtin = measurement_builtin_system(comparison->measurement);
    if (comparison->measurement->origin == ORIGIN_GPU && g_strcmp0(builtin, system->base) != 0)
        g_ptr_array_add(comparison->run->warnings,
                        g_strdup_printf("the trace ran on %s, and is simulated on %s; if that is another machine, give "
                                        "--system, or make one with `skew calibrate`",
                                        (const char *)comparison->measurement->devices->pdata[0], system->name));
}

SkewComparison *skew_compare(const SkewTrace *trace, const SkewMeasurement *measurement, const SkewSystem *system,
                             const SkewRunOptions *options, GError **error) {
    g_autofree char *digest = measurement_digest(trace->program);
    if (*measurement->digest && !g_str_equal(digest, measurement->digest)) {
        fail_at(error, measurement->file, 0,
                "this is the result of %s, whose lines differ from those of %s; name the trace that ran, with the same "
                "options, or run `skew hw` again",
                measurement->trace, trace->program->shown_file);
        return NULL;
    }
    g_autoptr(SkewComparison) comparison = g_new(SkewComparison, 1);
    *comparison = (SkewComparison){.measurement = measurement,
                                   .delays = measurement->delays ? stretch_delays(measurement) : NULL,
                                   .ops = g_array_new(false, false, sizeof(ComparedOp)),
                                   .disagreements = g_ptr_array_new_with_free_func(g_free)};
    SkewRunOptions run = options ? *options : (SkewRunOptions){0};
    run.gpus = measurement->ranks;
    run.delays = comparison->delays;
    run.timeline = true;
    if (!(comparison->run = skew_run(trace, system, &run, error)))
        return NULL;
    if (!measurement->runs)
        comparison->total_unjudged = "no run ended";
    else if (!comparison->run->outcome.summary.finished)
        comparison->total_unjudged = "the simulation hung";
    else if (measurement_is_shared(measurement))
        comparison->total_unjudged = "ranks shared a device";
    if (!compare_ops(comparison, error))
        return NULL;
    find_disagreements(comparison);
    warn_of_other_system(comparison);
    return g_steal_pointer(&comparison);
}

void skew_comparison_free(SkewComparison *comparison) {
    if (!comparison)
        return;
    skew_run_free(comparison->run);
    skew_delays_free(comparison->delays);
    g_array_unref(comparison->ops);
    g_ptr_array_unref(comparison->disagreements);
    g_free(comparison);
}

bool skew_comparison_agrees(const SkewComparison *comparison) {
    return !comparison->disagreements->len;
}
