#include "tools/cli/cli.h"

static Status compare(const Command *command, int argc, char **argv, GError **error) {
    g_auto(Options) options = {0};
    g_auto(Outfile) page = {0};
    if (!cli_parse(command, argc, argv, NULL, &options, error) ||
        !outfile_open_extra(&page, "--html", options.html, &options, error))
        return STATUS_BAD_INPUT;
    g_autoptr(SkewMeasurement) measurement = skew_measurement_open(options.arguments[1], error);
    if (!measurement)
        return STATUS_BAD_INPUT;
    SkewInputOptions input = options_watched_input(&options);
    input.gpus = skew_measurement_gpus(measurement);
    g_autoptr(SkewTrace) trace = skew_trace_open(options.arguments[0], &input, error);
    const char *name = options.system ? options.system : skew_measurement_system(measurement);
    g_autoptr(SkewSystem) system = trace ? skew_system_for(trace, name, input.settings, error) : NULL;
    g_autoptr(SkewComparison) result = system ? skew_compare(trace, measurement, system, NULL, error) : NULL;
    if (!result)
        return STATUS_BAD_INPUT;
    skew_comparison_write_warnings(result, stderr);
    skew_comparison_write(result, options_format(&options), stdout);
    if (page.file)
        skew_comparison_write_html(result, page.file);
    if (!outfile_commit(&page, error))
        return STATUS_BAD_INPUT;
    return skew_comparison_agrees(result) ? STATUS_FINE : STATUS_FAULTY;
}

const Command COMPARE_COMMAND = {
    .name = "compare",
    .arguments = "TRACE FILE",
    .summary = "Sets a result of `skew hw` beside the simulation: times, and outcomes",
    .examples = "  skew compare traces/latent-race.jsonl result.json\n"
                "  skew compare train.jsonl result.json --system ours.json --json\n",
    .takes = TAKES_TRACE | TAKES_RESULT | TAKES_SYSTEM | TAKES_JSON | TAKES_HTML,
    .run = compare,
};
