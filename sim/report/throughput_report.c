#include "sim/report/throughput_report.h"

#include "sim/base/text.h"
#include "sim/engine/run.h"

#include <math.h>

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
                text_bytes(yield.hbm_bytes).text, text_bytes(system_hbm_bytes(run->system)).text);
}
