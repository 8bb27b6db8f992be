// The options that several commands take.
#include "sim/base/json.h"
#include "tools/cli/cli.h"
#include "tools/cli/terminal/progress.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Values are read as file names, which GLib passes on in whatever encoding they have.
#define TEXT(name, letter, target, help, value)                                                                        \
    { name, letter, 0, G_OPTION_ARG_FILENAME, &(target), help, value }

static GArray *entries_of(const Command *command, const GOptionEntry *own, Options *options) {
    const struct {
        unsigned group;
        GOptionEntry entry;
    } shared[] = {
        {TAKES_OUTPUT, TEXT("output", 'o', options->output, "The file to write, or - for standard output", "FILE")},
        {TAKES_GPUS, TEXT("gpus", 0, options->gpus, "Replace the trace's rank count", "N")},
        {TAKES_TIMING, TEXT("nodes", 0, options->nodes, "Spread the GPUs over this many nodes", "N")},
        {TAKES_TIMING | TAKES_SYSTEM,
         TEXT("system", 0, options->system, "A built-in system (default h100-sxm, or a profile's own) or a system file",
              "NAME|FILE")},
        {TAKES_TIMING | TAKES_SYSTEM | TAKES_TRACE,
         {"set", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &options->settings,
          "Change a value of the system, or a workload's work.* key; may be repeated", "KEY=VALUE"}},
        {TAKES_TIMING, TEXT("launch", 0, options->launch,
                            "A process for each GPU (default), or one thread for a node's", "process|one-thread")},
        {TAKES_TIMING, TEXT("fidelity", 0, options->fidelity,
                            "Move whole flows (default), or play each ring or tree step", "flow|step")},
        {TAKES_TIMING, TEXT("jitter", 0, options->jitter, "Vary each duration by up to this fraction", "FRACTION")},
        {TAKES_TIMING, TEXT("seed", 0, options->seed, "The seed of that noise", "N")},
        {TAKES_TIMING, TEXT("delays", 0, options->delays, "Add the delays of a witness file", "FILE")},
        {TAKES_TIMING,
         {"no-residuals", 0, 0, G_OPTION_ARG_NONE, &options->no_residuals,
          "For a profile: leave out the delays that have no visible cause", NULL}},
        {TAKES_TIMING,
         {"every-rank", 0, 0, G_OPTION_ARG_NONE, &options->every_rank,
          "Simulate every rank, and not one of each class of alike ranks", NULL}},
        {TAKES_TRACE, TEXT("recorded-on", 0, options->recorded_on,
                           "For a profile: the built-in system that it was taken on", "NAME")},
        {TAKES_TRACE, TEXT("xla-permute", 0, options->xla_permute,
                           "For an XLA dump: how a collective-permute moves data (default nccl)",
                           "nccl|memcpy|memcpy-ready|memcpy-ready-done")},
        {TAKES_TRACE, TEXT("module", 0, options->xla_module, "For an XLA dump: take only this module", "NAME")},
        {TAKES_HTML, TEXT("html", 0, options->html, "Also write a page to look at, which works offline", "FILE")},
        {TAKES_JSON, {"json", 0, 0, G_OPTION_ARG_NONE, &options->json, "Write JSON", NULL}},
        {TAKES_CSV, {"csv", 0, 0, G_OPTION_ARG_NONE, &options->csv, "Write CSV", NULL}},
    };
    unsigned takes = command->takes | (command->takes & TAKES_TRACES ? TAKES_TRACE : 0);
    GArray *entries = g_array_new(true, false, sizeof(GOptionEntry));
    for (; own && own->long_name; own++)
        g_array_append_vals(entries, own, 1);
    for (size_t i = 0; i < G_N_ELEMENTS(shared); i++)
        if (takes & shared[i].group)
            g_array_append_vals(entries, &shared[i].entry, 1);
    return entries;
}

static bool reject_option(const Command *command, const GArray *entries, const char *argument, GError **error) {
    g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
    for (uint32_t i = 0; i < entries->len; i++)
        g_ptr_array_add(names, g_strconcat("--", g_array_index(entries, GOptionEntry, i).long_name, NULL));
    g_ptr_array_add(names, g_strdup("--help"));
    g_autofree char *name = g_strndup(argument, strcspn(argument, "="));
    g_autofree char *cure = text_suggest(name, (const char *const *)names->pdata, names->len);
    return fail(error, "`skew %s` has no option `%s`; %s", command->name, name, cure);
}

// A command that times nothing has no use for a system's keys, but a misspelt `work.*` key must not pass as one.
static bool check_idle_keys(const Options *options, GError **error) {
    if (!options->settings || options->takes & (TAKES_TIMING | TAKES_SYSTEM))
        return true;
    g_autoptr(SkewSystem) trial = options_system(options, error);
    return trial;
}

// What --help says, as JSON, for tools/install.
static void describe(const Command *command, const GArray *entries) {
    g_autoptr(cJSON) json = cJSON_CreateObject();
    cJSON_AddStringToObject(json, "summary", command->summary);
    cJSON_AddStringToObject(json, "arguments", command->arguments);
    cJSON_AddStringToObject(json, "examples", command->examples);
    cJSON *flags = cJSON_AddArrayToObject(json, "flags");
    for (const GOptionEntry *entry = (const GOptionEntry *)entries->data; entry->long_name; entry++) {
        cJSON *flag = json_append_object(flags);
        cJSON_AddStringToObject(flag, "name", entry->long_name);
        cJSON_AddStringToObject(flag, "letter", (char[]){entry->short_name, '\0'});
        cJSON_AddStringToObject(flag, "value", entry->arg_description ? entry->arg_description : "");
        cJSON_AddStringToObject(flag, "help", entry->description);
    }
    json_write(json, false, stdout);
}

// The option that takes a value which `word` begins with, as `-j`, `-j1` or `--jobs` does; otherwise NULL.
static const GOptionEntry *option_with_value(const GArray *entries, const char *word) {
    for (const GOptionEntry *entry = (const GOptionEntry *)entries->data; word[0] == '-' && entry->long_name; entry++)
        if (word[1] == '-' ? g_str_equal(word + 2, entry->long_name) : word[1] && word[1] == entry->short_name)
            return entry->arg == G_OPTION_ARG_NONE ? NULL : entry;
    return NULL;
}

// GLib takes `-j 1` but not `-j1`, so this parts each short option from a value that is attached to it.
static GPtrArray *detach_values(const GArray *entries, int argc, char **argv) {
    GPtrArray *words = g_ptr_array_new_with_free_func(g_free);
    bool literal = false, is_value = false;
    for (int i = 0; i < argc; i++) {
        const GOptionEntry *entry = literal || is_value ? NULL : option_with_value(entries, argv[i]);
        bool attached = entry && argv[i][1] != '-' && argv[i][2];
        if (attached)
            g_ptr_array_add(words, g_strndup(argv[i], 2));
        g_ptr_array_add(words, g_strdup(argv[i] + (attached ? 2 : 0)));
        literal |= !is_value && g_str_equal(argv[i], "--");
        is_value = entry && !attached;
    }
    return words;
}

bool cli_parse(const Command *command, int argc, char **argv, const GOptionEntry *own, Options *options,
               GError **error) {
    g_autofree char *usage = g_strdup_printf("skew %s", command->name),
                    *examples = g_strconcat("Examples:\n", command->examples, NULL);
    g_autoptr(GOptionContext) context = g_option_context_new(command->arguments);
    g_autoptr(GArray) entries = entries_of(command, own, options);
    if (argc == 2 && strcmp(argv[1], "--describe") == 0) {
        describe(command, entries);
        exit(fflush(stdout) ? STATUS_BAD_INPUT : STATUS_FINE); // as GLib does after --help
    }
    g_set_prgname(usage);
    g_option_context_set_summary(context, command->summary);
    g_option_context_set_description(context, examples);
    g_option_context_set_ignore_unknown_options(context, true);
    g_option_context_add_main_entries(context, (const GOptionEntry *)entries->data, NULL);
    g_autoptr(GError) cause = NULL;
    g_autoptr(GPtrArray) words = detach_values(entries, argc, argv);
    g_autofree char **unparsed = g_memdup2(words->pdata, words->len * sizeof(char *));
    argc = (int)words->len;
    argv = unparsed;
    if (!g_option_context_parse(context, &argc, &argv, &cause))
        return fail(error, "%s; see `%s --help`", cause->message, usage);
    options->takes = command->takes;
    options->arguments = g_new0(char *, argc);
    bool literal = false;
    for (int i = 1, count = 0; i < argc; i++) {
        if (!literal && strcmp(argv[i], "--") == 0)
            literal = true;
        else if (!literal && argv[i][0] == '-' && argv[i][1])
            return reject_option(command, entries, argv[i], error);
        else
            options->arguments[count++] = g_strdup(argv[i]);
    }
    bool takes_result = command->takes & TAKES_RESULT;
    if (takes_result && g_strv_length(options->arguments) != 2)
        return fail(error, "`%s` takes two inputs, and has %u; name the trace, and then the result of `skew hw` for it",
                    usage, g_strv_length(options->arguments));
    if (command->takes & TAKES_TRACE && g_strv_length(options->arguments) != 1U + takes_result)
        return fail(error,
                    "`%s` takes one input, and has %u; name a trace file, a profile, an XLA dump folder, or - for "
                    "standard input",
                    usage, g_strv_length(options->arguments));
    if (options->json && options->csv)
        return fail(error, "--json and --csv exclude each other; choose one");
    return check_idle_keys(options, error) && inputs_spare_stdout(options, error);
}

void options_clear(Options *options) {
    char *texts[] = {options->xla_permute, options->xla_module,  options->gpus,   options->nodes,  options->system,
                     options->jitter,      options->seed,        options->delays, options->output, options->launch,
                     options->fidelity,    options->recorded_on, options->html};
    for (size_t i = 0; i < G_N_ELEMENTS(texts); i++)
        g_free(texts[i]);
    g_free(options->side_input);
    g_strfreev(options->arguments);
    g_strfreev(options->settings);
    g_strfreev(options->varied);
    skew_delays_free(options->loaded_delays);
}

bool cli_whole(const char *flag, const char *text, uint32_t least, uint32_t *value, GError **error) {
    guint64 number = *value;
    if (text && !g_ascii_string_to_unsigned(text, 10, least, UINT32_MAX, &number, NULL))
        return fail(error, "%s cannot be `%s`; give a whole number, %u or more, within skew's limits", flag, text,
                    least);
    *value = (uint32_t)number;
    return true;
}

bool cli_count(const char *flag, const char *text, uint32_t *value, GError **error) {
    return cli_whole(flag, text, 1, value, error);
}

SkewFormat options_format(const Options *options) {
    if (options->json)
        return SKEW_FORMAT_JSON;
    return options->csv ? SKEW_FORMAT_CSV : SKEW_FORMAT_TEXT;
}

SkewInputOptions options_input(const Options *options) {
    SkewInputOptions input = {.xla_permute = options->xla_permute,
                              .xla_module = options->xla_module,
                              .recorded_on = options->recorded_on,
                              .settings = (const char *const *)options->settings};
    cli_count("--gpus", options->gpus, &input.gpus, NULL); // each command judges its own --gpus
    return input;
}

SkewInputOptions options_watched_input(const Options *options) {
    SkewInputOptions input = options_input(options);
    bool typed = g_strv_contains((const char *const *)options->arguments, "-") && isatty(STDIN_FILENO);
    if (!typed)
        input.progress = progress_begin("reading", "lines");
    return input;
}

SkewTrace *options_trace(const Options *options, GError **error) {
    SkewInputOptions input = options_watched_input(options);
    return skew_trace_open(options->arguments[0], &input, error);
}

SkewSystem *options_system(const Options *options, GError **error) {
    return skew_system_for(NULL, options->system, (const char *const *)options->settings, error);
}

SkewTrace *options_trace_and_system(const Options *options, SkewSystem **system, GError **error) {
    g_autoptr(SkewSystem) trial = options_system(options, error); // a misspelt key need not wait for a large input
    g_autoptr(SkewTrace) trace = trial ? options_trace(options, error) : NULL;
    *system = trace ? skew_system_for(trace, options->system, (const char *const *)options->settings, error) : NULL;
    return *system ? g_steal_pointer(&trace) : NULL;
}

bool options_run(Options *options, SkewRunOptions *run, GError **error) {
    if (!text_read_either("--launch", options->launch, SKEW_LAUNCH_PROCESS, SKEW_LAUNCH_ONE_THREAD, &run->one_thread,
                          error) ||
        !text_read_either("--fidelity", options->fidelity, "flow", "step", &run->by_step, error))
        return false;
    if (options->jitter) {
        char *rest = NULL;
        run->jitter = g_ascii_strtod(options->jitter, &rest);
        if (rest == options->jitter || *rest)
            return fail(error, "--jitter cannot be `%s`; give a fraction, such as 0.05 for 5%%", options->jitter);
    }
    run->no_residuals = options->no_residuals;
    run->every_rank = options->every_rank;
    guint64 seed = run->seed;
    if (options->seed && !g_ascii_string_to_unsigned(options->seed, 10, 0, UINT64_MAX, &seed, NULL))
        return fail(error, "--seed cannot be `%s`; give a whole number, 0 or more", options->seed);
    run->seed = seed;
    if (options->delays && !(run->delays = options->loaded_delays = skew_delays_open(options->delays, error)))
        return false;
    return cli_count("--nodes", options->nodes, &run->nodes, error);
}
