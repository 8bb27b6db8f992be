#include "tools/cli/cli.h"

#include <string.h>

static bool write_trace(const char *name, const Options *options, GError **error) {
    SkewInputOptions input = options_watched_input(options);
    input.warnings = stderr;
    if (!cli_count("--gpus", options->gpus, &input.gpus, error))
        return false;
    if (options->json)
        return fail(error, "--json goes with --list; a trace is JSON Lines already, so leave it out");
    for (char **setting = options->settings; setting && *setting; setting++)
        if (!g_str_has_prefix(*setting, "work."))
            return fail(error, "`%s` is no work.* key, and a trace holds no system; give it to `skew run`", *setting);
    g_autofree char *path = g_strconcat("gen:", name, NULL);
    g_auto(Outfile) output = {0};
    return outfile_open(&output, options->output ? options->output : "-", options, error) &&
           skew_import(path, &input, output.file, error) && outfile_commit(&output, error);
}

static Status gen(const Command *command, int argc, char **argv, GError **error) {
    g_auto(Options) options = {0};
    gboolean list = false;
    const GOptionEntry own[] = {
        {"list", 0, 0, G_OPTION_ARG_NONE, &list, "List the workloads, or the keys of the one that is named", NULL},
        {"set", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &options.settings, "Change a work.* key; may be repeated",
         "KEY=VALUE"},
        {0}};
    if (!cli_parse(command, argc, argv, own, &options, error))
        return STATUS_BAD_INPUT;
    const char *name = options.arguments[0];
    if (name ? options.arguments[1] != NULL : !list) {
        fail(error, "`skew gen` takes one workload's name; `skew gen --list` shows them");
        return STATUS_BAD_INPUT;
    }
    if (name && g_str_has_prefix(name, "gen:"))
        name += strlen("gen:");
    bool done = list ? skew_workload_write_list(name, options_format(&options), stdout, error)
                     : write_trace(name, &options, error);
    return done ? STATUS_FINE : STATUS_BAD_INPUT;
}

const Command GEN_COMMAND = {
    .name = "gen",
    .arguments = "NAME",
    .summary = "Writes a built-in workload as a trace file. Other commands take it as gen:NAME",
    .examples = "  skew gen --list\n"
                "  skew gen --list llama-3d\n"
                "  skew gen llama-3d --gpus 64 --set work.model=llama-3.1-70b -o step.jsonl\n",
    .takes = TAKES_NAME | TAKES_GPUS | TAKES_OUTPUT | TAKES_JSON,
    .run = gen,
};
