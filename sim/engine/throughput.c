// What a run yields: its rates, and whether it fits. A run that never finishes has no rates.
#include "sim/engine/run.h"

SkewYield skew_run_yield(const SkewRun *run) {
    const WorkloadTotals *given = &run->check->plan->program->totals;
    const SkewSystem *system = run->system;
    SkewYield yield = {.hbm_bytes = given->hbm_bytes, .fits = given->hbm_bytes <= system_hbm_bytes(system)};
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
