// A calibration's result: each test's error before and after, and the keys that were fitted.
#include "models/system/keys.h"
#include "sim/calibrate/calibrate.h"
#include "sim/report/collective_report.h"
#include "sim/report/report.h"
#include "sim/report/table.h"

static bool was_fitted(const SkewCalibration *calibration, const Key *key) {
    return !g_str_has_prefix(key->name, "measured.") && !g_str_has_prefix(key->name, "accuracy.") &&
           key_get(key, calibration->system) != key_get(key, calibration->base);
}

static void add_errors_json(uint32_t points, double before, double after, cJSON *json) {
    json_add_integer(json, "points", points);
    cJSON_AddNumberToObject(json, "error_before_pct", 100 * before);
    cJSON_AddNumberToObject(json, "error_after_pct", 100 * after);
}

static void add_op_errors_json(OpErrors all, OpErrors left_out, cJSON *json) {
    add_errors_json(all.count, all.before, all.after, json);
    add_errors_json(left_out.count, left_out.before, left_out.after, cJSON_AddObjectToObject(json, "left_out"));
}

static void add_group_json(const OpGroup *group, cJSON *json) {
    cJSON_AddStringToObject(json, "name", group->name);
    cJSON_AddStringToObject(json, "family", FAMILY_NAMES[group->family]);
    add_op_errors_json(op_group_errors(group, false), op_group_errors(group, true), json);
    cJSON *list = cJSON_AddArrayToObject(json, "ops");
    for (uint32_t i = 0; i < group->times->len; i++) {
        const OpTime *time = group->times->pdata[i];
        cJSON *item = json_append_object(list);
        cJSON_AddStringToObject(item, "file", time->file);
        json_add_integer(item, "line", time->line);
        json_add_integer(item, "runs", time->runs);
        cJSON_AddNumberToObject(item, "measured_us", time->us);
        cJSON_AddNumberToObject(item, "predicted_us", time->after_us);
        cJSON_AddBoolToObject(item, "left_out", time->left_out);
    }
}

static void add_ops_json(const OpTimes *ops, cJSON *json) {
    cJSON *families = cJSON_AddObjectToObject(json, "op_families"), *groups = cJSON_AddArrayToObject(json, "op_groups");
    for (KernelFamily family = 0; family < KERNEL_FAMILIES; family++)
        if (op_family_errors(ops, family, false).count)
            add_op_errors_json(op_family_errors(ops, family, false), op_family_errors(ops, family, true),
                               cJSON_AddObjectToObject(families, FAMILY_NAMES[family]));
    for (uint32_t i = 0; i < ops->groups->len; i++)
        add_group_json(ops->groups->pdata[i], json_append_object(groups));
}

static void print_ops(const SkewCalibration *calibration, FILE *out) {
    const OpTimes *ops = &calibration->ops;
    g_autoptr(Table) table = table_new();
    table_cells(table, "kernels\tops\tbefore\tafter\tleft out of the fit\tafter");
    for (KernelFamily family = 0; family < KERNEL_FAMILIES; family++) {
        OpErrors all = op_family_errors(ops, family, false), left_out = op_family_errors(ops, family, true);
        if (all.count)
            table_cells(table, "%s\t%u\t%.1f%%\t%.1f%%\t%u\t%s", FAMILY_NAMES[family], all.count, 100 * all.before,
                        100 * all.after, left_out.count,
                        left_out.count ? text_format("%.1f%%", 100 * left_out.after).text : "-");
    }
    fprintf(out, "%s fitted to %s ops. The mean errors of those of %d us or more:\n\n", calibration->base->name,
            text_count(ops->times->len).text, LEAST_JUDGED_US);
    table_print(table, "  ", out);
    fputc('\n', out);
}

static void write_json(const SkewCalibration *calibration, FILE *out) {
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
            report_setup_json(&curve->setup, item);
        add_errors_json(curve->samples->len, curve->error_before, curve->error_after, item);
    }
    for (size_t i = 0; key_at(i); i++)
        if (was_fitted(calibration, key_at(i)))
            cJSON_AddNumberToObject(fitted, key_at(i)->name, key_get(key_at(i), calibration->system));
    if (calibration->ops.times->len)
        add_ops_json(&calibration->ops, json);
    report_add_texts(json, "notes", calibration->notes);
    json_write(json, true, out);
}

void skew_calibration_write(const SkewCalibration *calibration, SkewFormat format, FILE *out) {
    if (format == SKEW_FORMAT_JSON) {
        write_json(calibration, out);
        return;
    }
    g_autoptr(Table) curves = table_new(), keys = table_new();
    table_cells(curves, "test\ttimes\tGPUs\tnodes\tlaunch\tpoints\tbefore\tafter");
    for (uint32_t i = 0; i < calibration->curves->len; i++) {
        const Curve *curve = calibration->curves->pdata[i];
        g_autofree char *name = g_path_get_basename(curve->file);
        table_cells(curves, "%s:%u\t%s\t%u\t%u\t%s\t%u\t%.1f%%\t%.1f%%", name, curve->line, curve_name(curve),
                    curve->setup.gpus, curve->setup.nodes, setup_launch(&curve->setup), curve->samples->len,
                    100 * curve->error_before, 100 * curve->error_after);
    }
    table_cells(keys, "fitted\tfrom\tto\tunit");
    for (size_t i = 0; key_at(i); i++)
        if (was_fitted(calibration, key_at(i)))
            table_cells(keys, "%s\t%g\t%g\t%s", key_at(i)->name, key_get(key_at(i), calibration->base),
                        key_get(key_at(i), calibration->system), key_at(i)->unit);
    if (calibration->points) {
        fprintf(out, "%s fitted to %s points: a mean error of %.1f%% before, and %.1f%% after\n\n",
                calibration->base->name, text_count(calibration->points).text, 100 * calibration->error_before,
                100 * calibration->error_after);
        table_print(curves, "  ", out);
        fputc('\n', out);
    }
    if (calibration->ops.times->len)
        print_ops(calibration, out);
    table_print(keys, "  ", out);
}

void skew_calibration_write_warnings(const SkewCalibration *calibration, FILE *out) {
    report_print_texts(calibration->notes, "note", out);
}
