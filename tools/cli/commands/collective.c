#include "tools/cli/cli.h"
#include "tools/cli/terminal/progress.h"

static Status collective(const Command *command, int argc, char **argv, GError **error) {
    g_auto(Options) options = {0};
    g_autofree char *sizes = NULL;
    const GOptionEntry own[] = {
        {"gpus", 0, 0, G_OPTION_ARG_FILENAME, &options.gpus, "How many GPUs take part (default: full nodes)", "N"},
        {"bytes", 0, 0, G_OPTION_ARG_FILENAME, &sizes, "Sizes, or doubling ranges (default 8..1G)", "B1,B2|1K..1G"},
        {0},
    };
    SkewRunOptions timing = {0};
    if (!cli_parse(command, argc, argv, own, &options, error) ||
        !cli_count("--gpus", options.gpus, &timing.gpus, error) || !options_run(&options, &timing, error))
        return STATUS_BAD_INPUT;
    if (g_strv_length(options.arguments) != 1) {
        fail(error, "`skew collective` takes one op; name all_reduce, all_gather, reduce_scatter, all_to_all, "
                    "broadcast, reduce or send_recv");
        return STATUS_BAD_INPUT;
    }
    g_autoptr(SkewSystem) system = options_system(&options, error);
    progress_begin("simulating", "sizes");
    g_autoptr(SkewCollective) result =
        system ? skew_collective(options.arguments[0], sizes, system, &timing, error) : NULL;
    if (!result)
        return STATUS_BAD_INPUT;
    skew_collective_write_warnings(result, stderr);
    skew_collective_write(result, options_format(&options), stdout);
    return STATUS_FINE;
}

const Command COLLECTIVE_COMMAND = {
    .name = "collective",
    .arguments = "OP",
    .summary = "Times one collective alone, as nccl-tests does",
    .examples = "  skew collective all_reduce --gpus 8 --bytes 1K..1G\n"
                "  skew collective all_gather --system a100-sxm --gpus 32 --bytes 64M,1G --csv\n",
    .takes = TAKES_NAME | TAKES_TIMING | TAKES_JSON | TAKES_CSV,
    .run = collective,
};
