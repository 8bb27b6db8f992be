// A collective's times, as nccl-tests' table, CSV or JSON; and a calibration's result.
#include "models/system/keys.h"
#include "sim/calibrate/calibrate.h"
#include "sim/report/report.h"
#include "sim/report/table.h"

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

static const char *launch_of(const Setup *setup) {
    return setup->one_thread ? "one-thread" : "process";
}

static void add_setup_json(const Setup *setup, cJSON *json) {
    cJSON_AddStringToObject(json, "collective", COLLECTIVE_NAMES[setup->collective]);
    json_add_integer(json, "gpus", setup->gpus);
    json_add_integer(json, "nodes", setup->nodes);
    cJSON_AddStringToObject(json, "launch", launch_of(setup));
}

static void write_json(const SkewCollective *result, FILE *out) {
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_integer(json, "skew_result", RESULT_VERSION);
    cJSON_AddStringToObject(json, "system", result->system);
    add_setup_json(&result->setup, json);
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
                timing->choice.channels, launch_of(setup), timing->extrapolated ? "true" : "false");
    }
}

// The first columns are nccl-tests', so that what reads its logs reads this too.
static void write_text(const SkewCollective *result, FILE *out) {
    const Setup *setup = &result->setup;
    Collective collective = setup->collective;
    bool reduces = collective == NCCL_ALL_REDUCE || collective == NCCL_REDUCE_SCATTER || collective == NCCL_REDUCE;
    bool parted = collective >= NCCL_ALL_GATHER && collective <= NCCL_ALL_TO_ALL;
    fprintf(out, "# %s_perf, simulated on %s: %u GPUs in %u node%s, launch %s\n#\n", COLLECTIVE_NAMES[collective],
            result->system, setup->gpus, setup->nodes, setup->nodes > 1 ? "s" : "", launch_of(setup));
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

static bool was_fitted(const SkewCalibration *calibration, const Key *key) {
    return !g_str_has_prefix(key->name, "measured.") &&
           key_get(key, calibration->system) != key_get(key, calibration->base);
}

static void add_errors_json(uint32_t points, double before, double after, cJSON *json) {
    json_add_integer(json, "points", points);
    cJSON_AddNumberToObject(json, "error_before_pct", 100 * before);
    cJSON_AddNumberToObject(json, "error_after_pct", 100 * after);
}

static void write_calibration_json(const SkewCalibration *calibration, FILE *out) {
    g_autoptr(cJSON) json = cJSON_CreateObject();
    json_add_integer(json, "skew_result", RESULT_VERSION);
    cJSON_AddStringToObject(json, "base", calibration->base->name);
    add_errors_json(calibration->points, calibration->error_before, calibration->error_after, json);
    cJSON *curves = cJSON_AddArrayToObject(json, "curves"), *fitted = cJSON_AddObjectToObject(json, "fitted");
    for (uint32_t i = 0; i < calibration->curves->len; i++) {
        const Curve *curve = calibration->curves->pdata[i];
        cJSON *item = json_append_object(curves);
        cJSON_AddStringToObject(item, "file", curve->file);
        json_add_integer(item, "line", curve->line);
        if (curve->gauge)
            cJSON_AddStringToObject(item, "gauge", curve_name(curve));
        else
            add_setup_json(&curve->setup, item);
        add_errors_json(curve->samples->len, curve->error_before, curve->error_after, item);
    }
    for (size_t i = 0; key_at(i); i++)
        if (was_fitted(calibration, key_at(i)))
            cJSON_AddNumberToObject(fitted, key_at(i)->name, key_get(key_at(i), calibration->system));
    report_add_texts(json, "notes", calibration->notes);
    json_write(json, true, out);
}

void skew_calibration_write(const SkewCalibration *calibration, SkewFormat format, FILE *out) {
    if (format == SKEW_FORMAT_JSON) {
        write_calibration_json(calibration, out);
        return;
    }
    g_autoptr(Table) curves = table_new(), keys = table_new();
    table_cells(curves, "test\ttimes\tGPUs\tnodes\tlaunch\tpoints\tbefore\tafter");
    for (uint32_t i = 0; i < calibration->curves->len; i++) {
        const Curve *curve = calibration->curves->pdata[i];
        g_autofree char *name = g_path_get_basename(curve->file);
        table_cells(curves, "%s:%u\t%s\t%u\t%u\t%s\t%u\t%.1f%%\t%.1f%%", name, curve->line, curve_name(curve),
                    curve->setup.gpus, curve->setup.nodes, launch_of(&curve->setup), curve->samples->len,
                    100 * curve->error_before, 100 * curve->error_after);
    }
    table_cells(keys, "fitted\tfrom\tto\tunit");
    for (size_t i = 0; key_at(i); i++)
        if (was_fitted(calibration, key_at(i)))
            table_cells(keys, "%s\t%g\t%g\t%s", key_at(i)->name, key_get(key_at(i), calibration->base),
                        key_get(key_at(i), calibration->system), key_at(i)->unit);
    fprintf(out, "%s fitted to %s points: a mean error of %.1f%% before, and %.1f%% after\n\n", calibration->base->name,
            text_count(calibration->points).text, 100 * calibration->error_before, 100 * calibration->error_after);
    table_print(curves, "  ", out);
    fputc('\n', out);
    table_print(keys, "  ", out);
}

void skew_calibration_write_warnings(const SkewCalibration *calibration, FILE *out) {
    report_print_texts(calibration->notes, "note", out);
}
