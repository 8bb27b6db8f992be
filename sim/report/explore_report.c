// An exploration's result, as text and as JSON.
#include "sim/base/text.h"
#include "sim/explore/explore.h"
#include "sim/report/incidents.h"
#include "sim/report/report.h"

static const struct {
    const char *name, *reason;
} STATUSES[] = {
    [WITNESS_FOUND] = {"found", NULL},
    [WITNESS_UNSEEN] = {"unseen",
                        "the two writes can overlap, but nothing sees their data before it is overwritten or freed"},
    [WITNESS_UNREACHABLE] = {"unreachable", "the search found no delays with which the timing model gives this "
                                            "interleaving; CUDA and NCCL allow it all the same"},
    [WITNESS_NOT_SOUGHT] = {"not-sought",
                            "there are too many findings to search for all; name this one with --pick, or "
                            "repair the first and explore again"},
};

static double time_us(const SkewExplore *explore, double quantile) {
    return picos_to_us(g_array_index(explore->times, Picos, (uint32_t)(quantile * (explore->times->len - 1))));
}

static void add_witness(const SkewExplore *explore, const Witness *witness, cJSON *finding) {
    cJSON *json = cJSON_AddObjectToObject(finding, "witness");
    cJSON_AddStringToObject(json, "status", STATUSES[witness->status].name);
    if (!witness->delays) {
        cJSON_AddStringToObject(json, "message", STATUSES[witness->status].reason);
        return;
    }
    cJSON *delays = cJSON_AddArrayToObject(json, "delays");
    for (uint32_t i = 0; i < witness->delays->delays->len; i++)
        cJSON_AddItemToArray(delays, delay_json(&g_array_index(witness->delays->delays, Delay, i)));
    incidents_json(explore->run->check->plan, &witness->outcome, json);
}

cJSON *report_explore_json(const SkewExplore *explore) {
    cJSON *json = cJSON_CreateObject();
    report_check_json(explore->run->check, json);
    cJSON_AddStringToObject(json, "system", explore->run->system->name);
    cJSON_AddNumberToObject(json, "jitter", explore->jitter);
    json_add_integer(json, "runs", explore->runs);
    json_add_integer(json, "wrong_runs", explore->wrong_runs);
    double interval[2];
    wrong_share_interval(explore->wrong_runs, explore->runs, &interval[0], &interval[1]);
    cJSON_AddItemToObject(json, "wrong_share_95", cJSON_CreateDoubleArray(interval, 2));
    if (explore->runs) {
        cJSON_AddNumberToObject(json, "least_time_us", time_us(explore, 0));
        cJSON_AddNumberToObject(json, "median_time_us", time_us(explore, 0.5));
        cJSON_AddNumberToObject(json, "most_time_us", time_us(explore, 1));
    }
    cJSON_AddBoolToObject(json, "witness", skew_explore_best_witness(explore) != NULL);
    cJSON *finding = cJSON_GetObjectItem(json, "findings")->child;
    for (uint32_t i = 0; finding; i++, finding = finding->next)
        add_witness(explore, &g_array_index(explore->witnesses, Witness, i), finding);
    return json;
}

char *report_delay(const Delay *delay) {
    static const char *const verbs[] = {[PHASE_CALL] = "is called", [PHASE_START] = "starts", [PHASE_END] = "ends"};
    g_autofree char *name = text_printable(delay->name ? delay->name : "the op");
    GString *out = g_string_new(NULL);
    g_string_append_printf(out, "%s%s (line %u", delay->host_part ? "the host's part of " : "", name, delay->line);
    if (delay->rank != EVERY)
        g_string_append_printf(out, ", rank %s", text_count(delay->rank).text);
    if (delay->iteration && delay->iteration != EVERY)
        g_string_append_printf(out, ", iteration %s", text_count(delay->iteration).text);
    if (delay->launch_line)
        g_string_append_printf(out, ", launched on line %u", delay->launch_line);
    g_string_append_printf(out, ") %s %s late", verbs[delay->at], text_time(delay->us).text);
    return g_string_free(out, false);
}

static void print_witness(const void *context, uint32_t index, FILE *out) {
    const SkewExplore *explore = context;
    const Witness *witness = &g_array_index(explore->witnesses, Witness, index);
    if (!witness->delays) {
        fprintf(out, "  no witness: %s\n", STATUSES[witness->status].reason);
        return;
    }
    const GArray *delays = witness->delays->delays;
    fprintf(out, "  witness %u:%s\n", index + 1, delays->len ? "" : " it happens with no delay");
    for (uint32_t i = 0; i < delays->len; i++) {
        g_autofree char *delay = report_delay(&g_array_index(delays, Delay, i));
        fprintf(out, "    %s\n", delay);
    }
    incidents_print(explore->run->check->plan, &witness->outcome, "    ", out);
    if (!witness->outcome.summary.finished)
        fprintf(out, "    the run is stuck after %s\n", text_time(picos_to_us(witness->outcome.summary.time)).text);
}

static void print_runs(const SkewExplore *explore, FILE *out) {
    double low = 0, high = 0;
    wrong_share_interval(explore->wrong_runs, explore->runs, &low, &high);
    fprintf(out, "%s of %s random runs go wrong on %s x %s: %.1f%% (95%% interval %.1f%% to %.1f%%)\n",
            text_count(explore->wrong_runs).text, text_count(explore->runs).text,
            text_count(explore->run->check->plan->ranks).text, explore->run->system->name,
            100.0 * explore->wrong_runs / explore->runs, 100 * low, 100 * high);
    fprintf(out, "  With a jitter of %g they take %s to %s, and %s at the median.\n", explore->jitter,
            text_time(time_us(explore, 0)).text, text_time(time_us(explore, 1)).text,
            text_time(time_us(explore, 0.5)).text);
    if (explore->wrong_runs)
        fprintf(out, "  `skew run` replays the first with --jitter %g --seed %" G_GUINT64_FORMAT ".\n", explore->jitter,
                (guint64)explore->first_wrong_seed);
}

void skew_explore_write(const SkewExplore *explore, SkewFormat format, FILE *out) {
    if (format == SKEW_FORMAT_JSON) {
        g_autoptr(cJSON) json = report_explore_json(explore);
        json_write(json, true, out);
        return;
    }
    const SkewCheck *check = explore->run->check;
    report_causes(check, check->findings, &(FindingPrinter){"", explore->run->system->name, print_witness, explore},
                  out);
    report_verdict(check, out);
    if (explore->runs)
        print_runs(explore, out);
}

void skew_explore_write_warnings(const SkewExplore *explore, FILE *out) {
    skew_run_write_warnings(explore->run, out);
}
