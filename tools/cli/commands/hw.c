// `skew hw` becomes the backend, which is the only program that links CUDA. Without one, it still judges its input.
#include "tools/cli/hw.h"
#include "tools/cli/home.h"

#include <errno.h>
#include <unistd.h>

enum { USUAL_RUNS = 5, MOST_RUNS = 100000, USUAL_TIMEOUT_S = 10 };

extern const Command HW_COMMAND;

bool hw_parse(int argc, char **argv, HwOptions *given, GError **error) {
    g_autofree char *runs = NULL, *devices = NULL, *scale = NULL, *stretch = NULL, *timeout = NULL;
    Options *options = &given->options;
    const GOptionEntry own[] = {
        {"runs", 0, 0, G_OPTION_ARG_FILENAME, &runs, "How many runs to time, after warming up (default 5)", "N"},
        {"devices", 0, 0, G_OPTION_ARG_FILENAME, &devices, "Use no more than this many devices", "N"},
        {"scale", 0, 0, G_OPTION_ARG_FILENAME, &scale, "Make large buffers N times smaller (default: so that they fit)",
         "N"},
        {"delays", 0, 0, G_OPTION_ARG_FILENAME, &options->delays, "Force the delays of a witness file", "FILE"},
        {"stretch", 0, 0, G_OPTION_ARG_FILENAME, &stretch, "Make them N times longer (default: until runs go wrong)",
         "N"},
        {"timeout", 0, 0, G_OPTION_ARG_FILENAME, &timeout, "End a run that does nothing for this long (default 10)",
         "SECONDS"},
        {"force", 0, 0, G_OPTION_ARG_NONE, &given->force, "Run a trace that can deadlock", NULL},
        {0},
    };
    given->runs = USUAL_RUNS;
    given->devices = UINT32_MAX;
    if (!cli_parse(&HW_COMMAND, argc, argv, own, options, error) ||
        !cli_count("--gpus", options->gpus, &given->run.gpus, error) ||
        !cli_count("--runs", runs, &given->runs, error) || !cli_count("--devices", devices, &given->devices, error) ||
        !cli_count("--scale", scale, &given->scale, error) ||
        !cli_count("--stretch", stretch, &given->stretch, error) || !options_run(options, &given->run, error))
        return false;
    char *rest = NULL;
    given->timeout_s = timeout ? g_ascii_strtod(timeout, &rest) : USUAL_TIMEOUT_S;
    if (timeout && (*rest || !(given->timeout_s > 0 && given->timeout_s <= 1e6)))
        return fail(error, "--timeout cannot be `%s`; give a number of seconds above 0, such as 30", timeout);
    if (given->runs > MOST_RUNS)
        return fail(error, "--runs cannot be `%s`; give at most %s", runs, text_count(MOST_RUNS).text);
    return !stretch || options->delays || fail(error, "--stretch has no delays to stretch; give --delays FILE too");
}

void hw_options_clear(HwOptions *given) {
    options_clear(&given->options);
}

// The variable is for tests, which have a stand-in for the GPU.
static char *find_backend(void) {
    return g_getenv("SKEW_HW_BACKEND") ? g_strdup(g_getenv("SKEW_HW_BACKEND")) : home_find("libexec/skew/skew-hw");
}

static Status hw(const Command *command G_GNUC_UNUSED, int argc, char **argv, GError **error) {
    g_autofree char *backend = find_backend();
    if (backend) {
        argv[0] = backend;
        execv(backend, argv);
        fail_at(error, backend, 0, "cannot start the backend: %s; build or install skew again", g_strerror(errno));
        return STATUS_BAD_INPUT;
    }
    g_auto(HwOptions) given = {0};
    g_autoptr(SkewTrace) trace = hw_parse(argc, argv, &given, error) ? options_trace(&given.options, error) : NULL;
    if (trace)
        fputs("skew: no CUDA device can be used, since this skew was built without the CUDA toolkit; install that, "
              "and build again\n",
              stderr);
    return STATUS_UNKNOWN;
}

const Command HW_COMMAND = {
    .name = "hw",
    .arguments = "TRACE",
    .summary = "Runs a trace on CUDA devices: how long each op takes, and whether the results come out wrong",
    .examples = "  skew hw traces/latent-race.jsonl --gpus 2 -o result.json\n"
                "  skew hw traces/pytorch-113895.broken.jsonl --delays witness.json -o result.json\n",
    .takes = TAKES_TRACE | TAKES_GPUS | TAKES_SYSTEM | TAKES_JSON | TAKES_OUTPUT,
    .run = hw,
};
