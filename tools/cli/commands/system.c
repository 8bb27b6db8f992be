#include "tools/cli/cli.h"

#include <string.h>

static bool show(Options *options, GError **error) {
    if (options->arguments[1]) {
        g_free(options->system);
        options->system = g_strdup(options->arguments[1]);
    }
    g_autoptr(SkewSystem) system = options_system(options, error);
    if (system)
        skew_system_write(system, options_format(options), stdout);
    return system;
}

// --set goes last, so that it can correct what the file says or leaves out.
static bool import(const Options *options, GError **error) {
    g_auto(Outfile) output = {0};
    g_autoptr(SkewSystem) system = skew_system_open(options->system, error);
    if (!system || !outfile_open(&output, options->output ? options->output : "-", options, error) ||
        !skew_system_import(system, options->arguments[1], stderr, error))
        return false;
    for (char **setting = options->settings; setting && *setting; setting++)
        if (!skew_system_assign(system, *setting, error))
            return false;
    skew_system_save(system, output.file);
    return outfile_commit(&output, error);
}

static bool dispatch(Options *options, GError **error) {
    uint32_t count = g_strv_length(options->arguments);
    const char *verb = count ? options->arguments[0] : "list";
    const char *const verbs[] = {"list", "show", "import", NULL};
    g_autofree char *cure = g_strv_contains(verbs, verb) ? NULL : text_suggest(verb, verbs, G_N_ELEMENTS(verbs) - 1);
    if (cure)
        return fail(error, "`skew system` cannot `%s`; %s", verb, cure);
    if (strcmp(verb, "import") == 0 && count == 2)
        return import(options, error);
    if (options->output)
        return fail(error, "-o goes with `skew system import FILE`; redirect the output of the others");
    if (strcmp(verb, "show") == 0 && count <= 2)
        return show(options, error);
    if (strcmp(verb, "list") != 0 || count > 1)
        return fail(error, "`skew system` takes `list`, `show NAME` or `import FILE`; see `skew system --help`");
    skew_system_write_list(options_format(options), stdout);
    return true;
}

static Status run(const Command *command, int argc, char **argv, GError **error) {
    g_auto(Options) options = {0};
    return cli_parse(command, argc, argv, NULL, &options, error) && dispatch(&options, error) ? STATUS_FINE
                                                                                              : STATUS_BAD_INPUT;
}

const Command SYSTEM_COMMAND = {
    .name = "system",
    .arguments = "list | show NAME | import FILE",
    .summary = "Lists the built-in systems, shows one, or makes one from a machine's topology",
    .examples = "  skew system show v100-dgx1\n"
                "  nvidia-smi topo -m | skew system import - --system h100-sxm -o ours.json\n",
    .takes = TAKES_SYSTEM | TAKES_JSON | TAKES_OUTPUT,
    .run = run,
};
