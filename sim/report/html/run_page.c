// The pages of a check, a run, an exploration and a comparison. `result` is what --json gives, less what grows with the
// input, and with the sentences that the terminal has for margins and delays.
#include "sim/check/causes.h"
#include "sim/explore/explore.h"
#include "sim/measure/compare.h"
#include "sim/report/html/page.h"
#include "sim/report/report.h"

enum { HISTOGRAM_BINS = 30, MOST_OPS_COMPARED = 2000 };

// Keeps the first few of one of the result's lists, and adds how many it had.
static void cut_list(cJSON *data, cJSON *result, const char *key, int most) {
    cJSON *list = cJSON_GetObjectItemCaseSensitive(result, key);
    json_add_integer(cJSON_GetObjectItemCaseSensitive(data, "counts"), key, (uint64_t)cJSON_GetArraySize(list));
    for (cJSON *extra = NULL; (extra = cJSON_DetachItemFromArray(list, most));)
        cJSON_Delete(extra);
}

// Keeps the findings that stand for their causes, and gives each its number among all. One with no `cause` stays.
static void keep_causes(cJSON *list) {
    int index = 0;
    for (cJSON *finding = list ? list->child : NULL, *next = NULL; finding; finding = next, index++) {
        const cJSON *cause = cJSON_GetObjectItemCaseSensitive(finding, "cause");
        next = finding->next;
        if ((cause && cause->valueint != index) || cJSON_HasObjectItem(finding, "cured_with"))
            cJSON_Delete(cJSON_DetachItemViaPointer(list, finding));
        else
            json_add_integer(finding, "number", (uint64_t)index + 1);
    }
}

static void word_margins(const cJSON *result) {
    const char *system = cJSON_GetStringValue(cJSON_GetObjectItemCaseSensitive(result, "system"));
    cJSON *finding = NULL;
    cJSON_ArrayForEach(finding, cJSON_GetObjectItemCaseSensitive(result, "findings")) {
        const cJSON *us = cJSON_GetObjectItemCaseSensitive(finding, "margin_us");
        g_autofree char *margin = us && system ? report_margin(system, us->valuedouble) : NULL;
        if (margin)
            cJSON_AddStringToObject(finding, "margin", margin);
    }
}

static void word_delays(const cJSON *result, const SkewExplore *explore) {
    cJSON *finding = cJSON_GetObjectItemCaseSensitive(result, "findings")->child;
    for (size_t index = 0; finding; index++, finding = finding->next) {
        const SkewDelays *witness = skew_explore_witness(explore, index);
        g_autoptr(GPtrArray) sentences = g_ptr_array_new_with_free_func(g_free);
        for (uint32_t i = 0; witness && i < witness->delays->len; i++)
            g_ptr_array_add(sentences, report_delay(&g_array_index(witness->delays, Delay, i)));
        report_add_texts(cJSON_GetObjectItemCaseSensitive(finding, "witness"), "sentences", sentences);
    }
}

static cJSON *data_with(cJSON *result) {
    cJSON *data = cJSON_CreateObject();
    cJSON_AddObjectToObject(data, "counts");
    cJSON_DeleteItemFromObjectCaseSensitive(result, "ranks");
    cJSON_DeleteItemFromObjectCaseSensitive(result, "links");
    cJSON_DeleteItemFromObjectCaseSensitive(result, "damaged");
    const char *const lists[] = {"findings", "accepted", "warnings", "critical_path"};
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        keep_causes(cJSON_GetObjectItemCaseSensitive(result, lists[i]));
        cut_list(data, result, lists[i], MOST_FINDINGS_DRAWN);
    }
    word_margins(result);
    cJSON_AddItemToObject(data, "result", result);
    return data;
}

static void add_pictures(cJSON *data, const SkewRun *run, const Outcome *outcome) {
    if (outcome->timeline.spans->len)
        cJSON_AddItemToObject(data, "timeline", page_timeline(run, outcome));
    cJSON_AddItemToObject(data, "machine", page_machine(run, outcome));
    cJSON_AddItemToObject(data, "gpu_times", page_gpu_times(outcome));
}

void skew_check_write_html(const SkewCheck *check, FILE *out) {
    cJSON *result = cJSON_CreateObject();
    report_check_json(check, result);
    cJSON *data = data_with(result);
    PAGE_ADD_REPORT(data, check, skew_check_write_warnings, skew_check_write);
    page_write("check", data, out);
}

void skew_run_write_html(const SkewRun *run, FILE *out) {
    cJSON *data = data_with(report_run_json(run));
    add_pictures(data, run, &run->outcome);
    page_add_run_conditions(data, run, run->simulation.jitter, run->simulation.seed);
    PAGE_ADD_REPORT(data, run, skew_run_write_warnings, skew_run_write);
    page_write("run", data, out);
}

void skew_comparison_write_html(const SkewComparison *comparison, FILE *out) {
    cJSON *result = report_comparison_json(comparison), *data = data_with(result);
    cut_list(data, result, "ops", MOST_OPS_COMPARED);
    g_autoptr(GPtrArray) caveats = report_caveats(comparison->measurement);
    report_add_texts(data, "caveats", caveats);
    add_pictures(data, comparison->run, &comparison->run->outcome);
    page_add_run_conditions(data, comparison->run, comparison->run->simulation.jitter,
                            comparison->run->simulation.seed);
    PAGE_ADD_REPORT(data, comparison, skew_comparison_write_warnings, skew_comparison_write);
    page_write("compare", data, out);
}

static void add_histogram(cJSON *data, const GArray *sorted) {
    if (!sorted->len)
        return;
    const Picos *times = (const Picos *)sorted->data;
    double width = (double)(times[sorted->len - 1] - times[0] + 1) / HISTOGRAM_BINS;
    int counts[HISTOGRAM_BINS] = {0};
    for (uint32_t i = 0; i < sorted->len; i++)
        counts[MIN((int)((double)(times[i] - times[0]) / width), HISTOGRAM_BINS - 1)]++;
    cJSON_AddItemToObject(data, "histogram", cJSON_CreateIntArray(counts, HISTOGRAM_BINS));
}

// The timeline is that of one finding's witness, and opens on that finding's cause.
static void add_witnessed(cJSON *data, const SkewCheck *check, uint32_t finding) {
    g_auto(Causes) causes = causes_find(check, check->findings);
    json_add_integer(data, "witnessed", finding);
    json_add_integer(data, "witnessed_cause", causes.of[finding]);
}

bool skew_explore_write_html(const SkewExplore *explore, FILE *out, GError **error) {
    const SkewDelays *witness = skew_explore_best_witness(explore);
    g_autoptr(Delays) delays = witness ? delays_bind(witness, explore->run->check->plan, NULL, error) : NULL;
    if (witness && !delays)
        return false;
    Simulation simulation = explore->run->simulation;
    simulation.delays = witness ? delays : simulation.delays;
    simulation.timeline = true;
    Outcome outcome;
    outcome_init(&outcome);
    bool ran = simulate(&simulation, &outcome, error);
    if (ran) {
        cJSON *result = report_explore_json(explore);
        word_delays(result, explore);
        cJSON *data = data_with(result);
        for (uint32_t i = 0; witness && i < explore->witnesses->len; i++)
            if (skew_explore_witness(explore, i) == witness)
                add_witnessed(data, explore->run->check, i);
        add_pictures(data, explore->run, &outcome);
        add_histogram(data, explore->times);
        page_add_run_conditions(data, explore->run, explore->runs ? explore->jitter : 0, explore->seed);
        PAGE_ADD_REPORT(data, explore, skew_explore_write_warnings, skew_explore_write);
        page_write("explore", data, out);
    }
    outcome_clear(&outcome);
    return ran;
}
