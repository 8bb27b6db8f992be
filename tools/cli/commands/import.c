#include "tools/cli/cli.h"

static Status import(const Command *command, int argc, char **argv, GError **error) {
    g_auto(Options) options = {0};
    g_auto(Outfile) output = {0};
    if (!cli_parse(command, argc, argv, NULL, &options, error))
        return STATUS_BAD_INPUT;
    SkewInputOptions input = options_watched_input(&options);
    input.warnings = stderr;
    bool done = outfile_open(&output, options.output ? options.output : "-", &options, error) &&
                skew_import(options.arguments[0], &input, output.file, error) && outfile_commit(&output, error);
    return done ? STATUS_FINE : STATUS_BAD_INPUT;
}

const Command IMPORT_COMMAND = {
    .name = "import",
    .arguments = "INPUT",
    .summary = "Writes any input as a trace file, whose line numbers are those of the findings",
    .examples = "  skew import xla_dump/ --xla-permute memcpy -o step.jsonl\n",
    .takes = TAKES_TRACE | TAKES_OUTPUT,
    .run = import,
};
