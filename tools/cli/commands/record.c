#include "sim/import/recording/log.h"
#include "sim/import/recording/merge.h"
#include "sim/trace/trace.h"
#include "tools/cli/cli.h"
#include "tools/cli/terminal/signals.h"
#include "tools/record/command/launcher.h"
#include "tools/record/kernel/kernel.h"

#include <string.h>
#include <sys/wait.h>

enum { DEFAULT_GPUS = 8, MOST_GAPS_SHOWN = 20 };

typedef char LogsFolder;
static char *make_logs_folder(void *error) {
    return logs_folder_new(error);
}

static void remove_logs_folder(LogsFolder *folder) {
    temporary_remove(folder);
    temporary_forget(folder);
    g_free(folder);
}
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LogsFolder, remove_logs_folder)

static bool check_annotations(const char *path, GError **error) {
    g_autofree char *message = NULL;
    KernelAnnotations *annotations = path ? kernel_annotations_read(path, &message) : NULL;
    kernel_annotations_free(annotations);
    return !message || fail(error, "%s", message);
}

static bool check_usage(const Options *options, const RecordedCommand *recorded, bool checks, GError **error) {
    if (!recorded->command[0])
        return fail(
            error,
            "there is no program to record; put it last, after `--`, as in `skew record -o job.jsonl -- ./program`");
    if (!options->output)
        return fail(error, "`skew record` needs a file for the trace; add -o FILE");
    if (recorded->gpus > RECORD_MAX_GPUS)
        return fail(error, "--gpus cannot be %u; the virtual device has at most %d", recorded->gpus, RECORD_MAX_GPUS);
    if (checks && strcmp(options->output, "-") == 0)
        return fail(error, "--check reads the trace back, and reports on standard output; give -o a file");
    if (options->json && !checks)
        return fail(error, "--json is for the report of --check; add that, or leave out --json");
    return check_annotations(recorded->annotations, error);
}

// NULL if the program ended well.
static char *describe_end(int status, bool interrupted) {
    if (interrupted)
        return g_strdup("the program was interrupted");
    if (WIFSIGNALED(status))
        return g_strdup_printf("the program was ended by signal %d (%s)", WTERMSIG(status),
                               g_strsignal(WTERMSIG(status)));
    return WEXITSTATUS(status) ? g_strdup_printf("the program exited with status %d", WEXITSTATUS(status)) : NULL;
}

static void print_gaps(const MergeSummary *summary, const char *lead) {
    for (uint32_t i = 0; i < MIN(summary->gaps->len, MOST_GAPS_SHOWN); i++) {
        g_autofree char *gap = text_printable(summary->gaps->pdata[i]);
        fprintf(stderr, "skew: %s%s\n", lead, gap);
    }
    if (summary->gaps->len > MOST_GAPS_SHOWN)
        fprintf(stderr, "skew: and %u more reasons, which `skew check` lists\n", summary->gaps->len - MOST_GAPS_SHOWN);
}

static void print_summary(const MergeSummary *summary, const char *path) {
    g_autofree char *shown = text_printable(path);
    uint64_t launches = summary->exact + summary->guessed + summary->unknown;
    fprintf(stderr, "skew: recorded %s op%s of %u process%s on %u GPU%s in %s\n", text_count(summary->ops).text,
            summary->ops == 1 ? "" : "s", summary->processes, summary->processes == 1 ? "" : "es", summary->ranks,
            summary->ranks == 1 ? "" : "s", shown);
    fprintf(stderr, "skew: %s of %s kernel launches have exact accesses", text_count(summary->exact).text,
            text_count(launches).text);
    if (summary->exact < launches)
        fprintf(stderr, "; %s have guessed extents, and %s could not be analysed (see --annotations)",
                text_count(summary->guessed).text, text_count(summary->unknown).text);
    fputc('\n', stderr);
    print_gaps(summary, "the trace is incomplete: ");
}

// Sets `exit_status` to the program's, as a shell gives it.
static bool run_and_merge(const RecordedCommand *recorded, Outfile *output, Emitter *emitter, int *exit_status,
                          GError **error) {
    g_autoptr(LogsFolder) folder = temporary_make(make_logs_folder, error);
    RecordedEnd end = {0};
    if (!folder || !recorded_run(recorded, folder, &end, error))
        return false;
    *exit_status = WIFSIGNALED(end.status) ? 128 + WTERMSIG(end.status) : WEXITSTATUS(end.status);
    g_autofree char *title = g_strjoinv(" ", recorded->command), *gap = describe_end(end.status, end.interrupted);
    g_auto(MergeSummary) summary = {0};
    if (!merge_logs(folder, &(MergeOptions){title, gap, recorded->command}, emitter, &summary, error))
        return false;
    if (summary.processes) {
        print_summary(&summary, output->path);
        return outfile_commit(output, error);
    }
    print_gaps(&summary, "");
    fputs("skew: no work reached the virtual device, so there is no trace. A CUDA program must use the shared runtime: "
          "build it with `nvcc -cudart shared`, or in CMake with CMAKE_CUDA_RUNTIME_LIBRARY=Shared. PyTorch must be a "
          "CUDA build.\n",
          stderr);
    // A static runtime makes the program fail, and is the user's to cure.
    *exit_status = *exit_status && summary.gaps->len == 1 ? *exit_status : STATUS_BAD_INPUT;
    return false;
}

static Status record(const Command *command, int argc, char **argv, GError **error) {
    g_auto(Options) options = {0};
    g_auto(Outfile) output = {0};
    g_autofree char *gpus = NULL;
    gboolean checks = false;
    const GOptionEntry own[] = {
        {"gpus", 0, 0, G_OPTION_ARG_FILENAME, &gpus, "The number of virtual GPUs (default 8)", "N"},
        {"annotations", 0, 0, G_OPTION_ARG_FILENAME, &options.side_input, "What plain CUDA kernels touch", "FILE"},
        {"seed", 0, 0, G_OPTION_ARG_FILENAME, &options.seed, "Draws the values that are made up (default 0)", "N"},
        {"check", 0, 0, G_OPTION_ARG_NONE, &checks, "Check the trace too, and exit as `skew check` does", NULL},
        {0}};
    if (!cli_parse(command, argc, argv, own, &options, error))
        return STATUS_BAD_INPUT;
    SkewRunOptions run = {0};
    if (!options_run(&options, &run, error))
        return STATUS_BAD_INPUT;
    RecordedCommand recorded = {options.arguments, DEFAULT_GPUS, options.side_input, run.seed,
                                options.json || g_strcmp0(options.output, "-") == 0 ||
                                    g_strcmp0(options.output, "/dev/stdout") == 0};
    int status = STATUS_BAD_INPUT;
    if (!cli_count("--gpus", gpus, &recorded.gpus, error) || !check_usage(&options, &recorded, checks, error) ||
        !outfile_open(&output, options.output, &options, error))
        return STATUS_BAD_INPUT;
    g_autoptr(Emitter) emitter = emitter_new(options.output, output.file, (SkewProgress){0});
    if (!run_and_merge(&recorded, &output, emitter, &status, error))
        return (Status)status;
    g_autoptr(Program) program = emitter_finish(emitter, error);
    if (program && !checks)
        return (Status)status;
    g_autoptr(SkewCheck) result = program ? skew_check(&(SkewTrace){program}, 0, error) : NULL;
    Status verdict = result ? cli_report_check(result, &options) : STATUS_BAD_INPUT;
    return verdict == STATUS_UNKNOWN && status ? (Status)status : verdict;
}

const Command RECORD_COMMAND = {
    .name = "record",
    .arguments = "-o FILE -- COMMAND...",
    .summary = "Runs an unmodified CUDA or PyTorch program on virtual GPUs, and writes its trace",
    .examples = "  skew record -o job.jsonl --gpus 2 -- torchrun --nproc-per-node 2 train.py\n"
                "  skew record -o job.jsonl --check --annotations kernels.json -- ./solver\n",
    .takes = TAKES_OUTPUT | TAKES_JSON,
    .run = record,
};
