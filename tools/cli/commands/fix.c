#include "tools/cli/cli.h"

static Status fix(const Command *command, int argc, char **argv, GError **error) {
    g_auto(Options) options = {0};
    g_auto(Outfile) output = {0};
    gboolean prune = false;
    const GOptionEntry own[] = {
        {"prune", 0, 0, G_OPTION_ARG_NONE, &prune, "Also drop, or lighten, the waits that no access needs", NULL}, {0}};
    SkewFixOptions wanted = {0};
    if (!cli_parse(command, argc, argv, own, &options, error) ||
        !cli_count("--gpus", options.gpus, &wanted.run.gpus, error) || !options_run(&options, &wanted.run, error) ||
        (options.output && !outfile_open(&output, options.output, &options, error)))
        return STATUS_BAD_INPUT;
    wanted.input = options_watched_input(&options);
    wanted.prune = prune;
    g_autoptr(SkewSystem) system = options.system ? options_system(&options, error) : NULL;
    g_autoptr(SkewFix) result =
        system || !options.system ? skew_fix(options.arguments[0], system, &wanted, error) : NULL;
    if (!result)
        return STATUS_BAD_INPUT;
    const char *text = skew_fix_trace(result);
    if (text && output.file) {
        fputs(text, output.file);
        if (!outfile_commit(&output, error))
            return STATUS_BAD_INPUT;
    }
    skew_fix_write_warnings(result, stderr);
    skew_fix_write(result, options_format(&options), stdout);
    if (!text)
        return STATUS_FAULTY;
    return skew_fix_verdict(result) == SKEW_CLEAN ? STATUS_FINE : STATUS_UNKNOWN;
}

const Command FIX_COMMAND = {
    .name = "fix",
    .arguments = "TRACE",
    .summary = "Adds the waits that remove every race and lifetime fault, and says what they cost",
    .examples = "  skew fix step.jsonl -o repaired.jsonl\n"
                "  skew fix xla_dump/ --xla-permute memcpy -o repaired.jsonl --json\n"
                "  skew fix step.jsonl --prune\n",
    .takes = TAKES_TRACE | TAKES_GPUS | TAKES_TIMING | TAKES_JSON | TAKES_OUTPUT,
    .run = fix,
};
