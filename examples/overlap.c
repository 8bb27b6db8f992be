// Builds a trace in which an all-reduce runs beside the optimiser, without and with the wait that it needs. Each is
// checked, and simulated on slow links.
#include <skew.h>

static SkewTrace *build(bool with_wait, GError **error) {
    g_autoptr(GString) text = g_string_new("{\"skew\":1,\"ranks\":8}\n");
    g_string_append_printf(text, "{\"op\":\"alloc\",\"buf\":\"grad\",\"bytes\":%d}\n", 64 << 20);
    g_string_append(text, "{\"op\":\"all_reduce\",\"stream\":\"comm\",\"src\":\"grad\",\"dst\":\"grad\"}\n"
                          "{\"op\":\"record\",\"stream\":\"comm\",\"event\":\"reduced\"}\n"
                          "{\"op\":\"kernel\",\"name\":\"backward\",\"us\":1000}\n");
    if (with_wait)
        g_string_append(text, "{\"op\":\"wait\",\"event\":\"reduced\"}\n");
    g_string_append(text, "{\"op\":\"kernel\",\"name\":\"step\",\"us\":50,\"reads\":[\"grad\"]}\n");
    return skew_trace_parse("overlap", text->str, error);
}

static bool study(bool with_wait, const SkewSystem *system, GError **error) {
    g_autoptr(SkewTrace) trace = build(with_wait, error);
    g_autoptr(SkewCheck) check = trace ? skew_check(trace, 0, error) : NULL;
    g_autoptr(SkewRun) run = check ? skew_run(trace, system, NULL, error) : NULL;
    if (!run)
        return false;
    printf("%s the wait: %s, %.1f ms, %s results\n", with_wait ? "with" : "without",
           skew_check_verdict(check) == SKEW_CLEAN ? "clean" : "not clean", skew_run_time_us(run) / 1000,
           skew_run_wrong(run) ? "wrong" : "right");
    const SkewFinding *found = NULL;
    for (size_t i = 0; (found = skew_check_finding(check, i)); i++)
        printf("  %s between %s and %s\n", found->kind, found->first.name, found->second.name);
    return true;
}

int main(void) {
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewSystem) system = skew_system_open("h100-sxm", &error);
    if (system && skew_system_set(system, "nvlink.gb_per_s", "50", &error) && study(false, system, &error) &&
        study(true, system, &error))
        return 0;
    fprintf(stderr, "%s\n", error->message);
    return 2;
}
