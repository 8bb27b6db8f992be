#include "tools/cli/cli.h"

static Status run(const Command *command, int argc, char **argv, GError **error) {
    g_auto(Options) options = {0};
    SkewRunOptions timing = {.critical_path = true};
    g_autofree char *path = NULL;
    const GOptionEntry own[] = {
        {"timeline", 0, 0, G_OPTION_ARG_FILENAME, &path, "Also write the timeline, for Perfetto", "FILE"},
        {0},
    };
    g_auto(Outfile) page = {0}, timeline = {0};
    if (!cli_parse(command, argc, argv, own, &options, error) ||
        !cli_count("--gpus", options.gpus, &timing.gpus, error) || !options_run(&options, &timing, error) ||
        !outfile_open_extra(&page, "--html", options.html, &options, error) ||
        !outfile_open_extra(&timeline, "--timeline", path, &options, error))
        return STATUS_BAD_INPUT;
    timing.timeline = page.file || timeline.file;
    g_autoptr(SkewSystem) system = NULL;
    g_autoptr(SkewTrace) trace = options_trace_and_system(&options, &system, error);
    g_autoptr(SkewRun) result = trace ? skew_run(trace, system, &timing, error) : NULL;
    if (!result)
        return STATUS_BAD_INPUT;
    skew_run_write_warnings(result, stderr);
    skew_run_write(result, options_format(&options), stdout);
    if (page.file)
        skew_run_write_html(result, page.file);
    if (timeline.file)
        skew_run_write_timeline(result, timeline.file);
    if (!outfile_commit(&page, error) || !outfile_commit(&timeline, error))
        return STATUS_BAD_INPUT;
    return skew_run_wrong(result) ? STATUS_FAULTY : STATUS_FINE;
}

const Command RUN_COMMAND = {
    .name = "run",
    .arguments = "TRACE",
    .summary = "Simulates a trace once: where the time goes, and whether the results come out wrong",
    .examples = "  skew run traces/latent-race.jsonl --set nvlink.gb_per_s=50\n"
                "  skew run gen:fsdp --gpus 16 --html fsdp.html --timeline fsdp.json\n"
                "  skew run xla_dump/ --system a100-sxm --json\n",
    .takes = TAKES_TRACE | TAKES_GPUS | TAKES_TIMING | TAKES_JSON | TAKES_HTML,
    .run = run,
};
