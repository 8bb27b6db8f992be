// A run that never finishes has no rates.
#include "sim/report/yield_report.h"

#include "sim/base/text.h"
#include "sim/engine/run.h"

#include <math.h>

static double hbm_capacity(const SkewRun *run) {
    return ldexp(run->system->gpu.hbm_gib, 30);
}

SkewYield skew_run_yield(const SkewRun *run) {
    const Yield *given = &run->check->plan->program->yield;
    const SkewSystem *system = run->system;
    SkewYield yield = {.hbm_bytes = given->hbm_bytes, .fits = given->hbm_bytes <= hbm_capacity(run)};
    double seconds = skew_run_time_us(run) / 1e6;
    if (!run->outcome.summary.finished || seconds <= 0)
        return yield;
    // The header speaks of its own rank count, and with --gpus each further rank does as much as the others.
    double growth = (double)run->topology.gpus / run->check->plan->program->ranks;
    double peak = system->gpu.flops_per_cycle[given->dtype ? given->dtype : DTYPE_FP32] * system->gpu.sms *
                  system->gpu.clock_ghz * 1e9;
    yield.tokens_per_s = given->tokens * growth / seconds;
    yield.mfu = given->model_flops * growth / seconds / run->topology.gpus / peak;
    return yield;
}

void yield_json(const SkewRun *run, cJSON *out) {
    SkewYield yield = skew_run_yield(run);
    if (yield.tokens_per_s > 0)
        cJSON_AddNumberToObject(out, "tokens_per_s", yield.tokens_per_s);
    if (yield.mfu > 0)
        cJSON_AddNumberToObject(out, "mfu", yield.mfu);
    if (yield.hbm_bytes > 0) {
        cJSON_AddNumberToObject(out, "hbm_bytes", yield.hbm_bytes);
        cJSON_AddBoolToObject(out, "fits", yield.fits);
    }
}

void yield_print(const SkewRun *run, FILE *out) {
    SkewYield yield = skew_run_yield(run);
    if (yield.tokens_per_s > 0 || yield.mfu > 0 || yield.hbm_bytes > 0)
        fputc('\n', out);
    if (yield.tokens_per_s >= 1000 && yield.tokens_per_s < 1e18)
        fprintf(out, "  %s tokens a second\n", text_count((uint64_t)round(yield.tokens_per_s)).text);
    else if (yield.tokens_per_s > 0)
        fprintf(out, "  %.4g tokens a second\n", yield.tokens_per_s);
    if (yield.mfu > 0)
        fprintf(out, "  %.1f%% model FLOPs utilisation\n", 100 * yield.mfu);
    if (yield.hbm_bytes > 0)
        fprintf(out, "  %s in HBM: the fullest GPU needs %s, and has %s\n", yield.fits ? "fits" : "does not fit",
                text_bytes(yield.hbm_bytes).text, text_bytes(hbm_capacity(run)).text);
}
