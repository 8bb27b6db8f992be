// A collective's times, as nccl-tests' table, CSV or JSON.
#include "sim/report/collective_report.h"

#include "sim/calibrate/collective.h"
#include "sim/report/report.h"

#include <inttypes.h>

static const Timing *timing_at(const SkewCollective *result, uint32_t index) {
    return &g_array_index(result->timings, Timing, index);
}

static double algbw_of(const Timing *timing) {
    return timing->us > 0 ? (double)timing->bytes / timing->us / 1e3 : 0;
}

static double busbw_of(const Setup *setup, const Timing *timing) {
    return algbw_of(timing) * collective_bus_factor(setup->collective, setup->gpus);
}

void report_setup_json(const Setup *setup, cJSON *json) {
    cJSON_AddStringToObject(json, "collective", COLLECTIVE_NAMES[setup->collective]);
    json_add_integer(json, "gpus", setup->gpus);
    json_add_integer(json, "nodes", setup->nodes);
    cJSON_AddStringToObject(json, "launch", setup_launch(setup));
}

static void write_json(const SkewCollective *result, FILE *out) {
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_integer(json, "skew_result", RESULT_VERSION);
    cJSON_AddStringToObject(json, "system", result->system);
    report_setup_json(&result->setup, json);
    cJSON *points = cJSON_AddArrayToObject(json, "points");
    for (uint32_t i = 0; i < result->timings->len; i++) {
        const Timing *timing = timing_at(result, i);
        cJSON *point = json_append_object(points);
        json_add_integer(point, "bytes", timing->bytes);
        cJSON_AddNumberToObject(point, "time_us", timing->us);
        cJSON_AddNumberToObject(point, "algbw_gb_per_s", algbw_of(timing));
        cJSON_AddNumberToObject(point, "busbw_gb_per_s", busbw_of(&result->setup, timing));
        cJSON_AddStringToObject(point, "algo", ALGORITHM_NAMES[timing->choice.algorithm]);
        cJSON_AddStringToObject(point, "proto", PROTOCOL_NAMES[timing->choice.protocol]);
        json_add_integer(point, "channels", timing->choice.channels);
        cJSON_AddBoolToObject(point, "extrapolated", timing->extrapolated != NULL);
        if (timing->extrapolated)
            cJSON_AddStringToObject(point, "extrapolated_because", timing->extrapolated);
    }
    report_add_texts(json, "warnings", result->warnings);
    json_write(json, true, out);
}

static void write_csv(const SkewCollective *result, FILE *out) {
    const Setup *setup = &result->setup;
    fputs("collective,gpus,nodes,bytes,time_us,algbw_gb_per_s,busbw_gb_per_s,algo,proto,channels,launch,extrapolated\n",
          out);
    for (uint32_t i = 0; i < result->timings->len; i++) {
        const Timing *timing = timing_at(result, i);
        fprintf(out, "%s,%u,%u,%" PRIu64 ",%s,%s,%s,%s,%s,%u,%s,%s\n", COLLECTIVE_NAMES[setup->collective], setup->gpus,
                setup->nodes, timing->bytes, text_decimal("%.6f", timing->us).text,
                text_decimal("%.6g", algbw_of(timing)).text, text_decimal("%.6g", busbw_of(setup, timing)).text,
                ALGORITHM_NAMES[timing->choice.algorithm], PROTOCOL_NAMES[timing->choice.protocol],
                timing->choice.channels, setup_launch(setup), timing->extrapolated ? "true" : "false");
    }
}

// The first columns are nccl-tests', so that what reads its logs reads this too.
static void write_text(const SkewCollective *result, FILE *out) {
    const Setup *setup = &result->setup;
    Collective collective = setup->collective;
    bool reduces = collective == NCCL_ALL_REDUCE || collective == NCCL_REDUCE_SCATTER || collective == NCCL_REDUCE;
    bool parted = collective >= NCCL_ALL_GATHER && collective <= NCCL_ALL_TO_ALL;
    fprintf(out, "# %s_perf, simulated on %s: %u GPUs in %u node%s, launch %s\n#\n", COLLECTIVE_NAMES[collective],
            result->system, setup->gpus, setup->nodes, setup->nodes > 1 ? "s" : "", setup_launch(setup));
    fputs("#       size         count      type   redop    root       time   algbw   busbw  algo   proto  channels\n"
          "#        (B)    (elements)                                 (us)  (GB/s)  (GB/s)\n",
          out);
    g_autoptr(GPtrArray) reasons = g_ptr_array_new();
    double mean = 0;
    for (uint32_t i = 0; i < result->timings->len; i++) {
        const Timing *timing = timing_at(result, i);
        fprintf(out, "%12" PRIu64 "  %12" PRIu64 "     float  %6s  %6d  %9s  %6s  %6s  %4s  %6s  %8u%s\n",
                timing->bytes, timing->bytes / sizeof(float) / (parted ? setup->gpus : 1), reduces ? "sum" : "none",
                collective == NCCL_BROADCAST || collective == NCCL_REDUCE ? 0 : -1,
                text_decimal("%.2f", timing->us).text, text_decimal("%.2f", algbw_of(timing)).text,
                text_decimal("%.2f", busbw_of(setup, timing)).text, ALGORITHM_NAMES[timing->choice.algorithm],
                PROTOCOL_NAMES[timing->choice.protocol], timing->choice.channels, timing->extrapolated ? "  *" : "");
        mean += busbw_of(setup, timing) / result->timings->len;
        if (timing->extrapolated && !g_ptr_array_find(reasons, timing->extrapolated, NULL))
            g_ptr_array_add(reasons, (char *)timing->extrapolated);
    }
    fprintf(out, "# Avg bus bandwidth    : %s\n", text_decimal("%.2f", mean).text);
    for (uint32_t i = 0; i < reasons->len; i++)
        fprintf(out, "# * extrapolated: %s\n", (const char *)reasons->pdata[i]);
}

void skew_collective_write(const SkewCollective *collective, SkewFormat format, FILE *out) {
    if (format == SKEW_FORMAT_JSON)
        write_json(collective, out);
    else if (format == SKEW_FORMAT_CSV)
        write_csv(collective, out);
    else
        write_text(collective, out);
}

void skew_collective_write_warnings(const SkewCollective *collective, FILE *out) {
    report_print_texts(collective->warnings, "warning", out);
}
