#include "sim/sweep/sweep.h"
#include "tools/cli/cli.h"
#include "tools/cli/terminal/progress.h"
#include "tools/record/command/launcher.h"

#include <string.h>

enum { DEFAULT_RUNS = 20 };

// The variables in which launchers tell a process its place. mpirun comes first, since it may run inside a Slurm job.
static const struct {
    const char *task, *tasks, *tasks_here;
    bool certain; // a batch script has the last pair too, though it is one process
} LAUNCHERS[] = {
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", true},
    {"PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", true},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", NULL, true},
    {"SLURM_PROCID", "SLURM_NTASKS", NULL, false},
};

static bool read_variable(const char *name, uint32_t *value) {
    const char *text = name ? g_getenv(name) : NULL;
    guint64 number = 0;
    bool valid = text && g_ascii_string_to_unsigned(text, 10, 0, UINT32_MAX, &number, NULL);
    *value = (uint32_t)number;
    return valid;
}

static bool find_task(SkewSweepOptions *grid, const char *input, GError **error) {
    for (size_t i = 0; i < G_N_ELEMENTS(LAUNCHERS) && !grid->tasks; i++) {
        uint32_t task = 0, tasks = 0;
        if (!read_variable(LAUNCHERS[i].task, &task) || !read_variable(LAUNCHERS[i].tasks, &tasks) ||
            (!LAUNCHERS[i].certain && !task && (!grid->out || strcmp(input, "-") == 0)))
            continue;
        grid->task = task;
        grid->tasks = tasks;
        read_variable(LAUNCHERS[i].tasks_here, &grid->tasks_here);
    }
    return grid->tasks <= 1 || strcmp(input, "-") != 0 ||
           fail(error, "%u tasks cannot share standard input; save the trace where all of them can read it",
                grid->tasks);
}

static bool is_program(const char *word) {
    g_autofree char *path = g_find_program_in_path(word);
    char start[5] = "";
    FILE *file = path && g_file_test(path, G_FILE_TEST_IS_REGULAR) ? fopen(path, "re") : NULL;
    bool read = file && fgets(start, sizeof start, file);
    if (file)
        fclose(file);
    return read && (g_str_has_prefix(start, "#!") || g_str_has_prefix(start, "\177ELF"));
}

// One word after `--` is still a trace, unless it names a program.
static bool has_command(int argc, char **argv) {
    int first = 1;
    while (first < argc && strcmp(argv[first++], "--") != 0)
        continue;
    return first + 1 < argc || (first < argc && is_program(argv[first]));
}

static SkewSweep *sweep_command(char **command, const SkewSweepOptions *grid, GError **error) {
    g_autoptr(LogsFolder) temporary = grid->out ? NULL : logs_folder_new(error);
    if (!grid->out && !temporary)
        return NULL;
    return sweep_program(&(SweptProgram){command, "/proc/self/exe", grid->out ? grid->out : temporary}, grid, error);
}

static Status sweep(const Command *command, int argc, char **argv, GError **error) {
    g_auto(Options) options = {0};
    g_autofree char *gpus = NULL, *jobs = NULL, *runs = NULL, *out = NULL;
    const GOptionEntry own[] = {
        {"gpus", 0, 0, G_OPTION_ARG_FILENAME, &gpus, "The GPU counts, such as 2,4,8 or 8..1024", "VALUES"},
        {"vary", 0, 0, G_OPTION_ARG_FILENAME_ARRAY, &options.varied,
         "The values of any --set key, or of a {name} in the command: 50,450, 25..400 (doubling), 1..4:0.5 or "
         "1..100:x10; may be repeated",
         "KEY=VALUES"},
        {"runs", 0, 0, G_OPTION_ARG_FILENAME, &runs, "Random runs at each point that can go wrong (default 20)", "N"},
        {"jobs", 'j', 0, G_OPTION_ARG_FILENAME, &jobs, "How many points to run at once (default: all processors)", "N"},
        {"out", 0, 0, G_OPTION_ARG_FILENAME, &out,
         "Keep the points here, to resume, or to share them under mpirun or srun", "DIR"},
        {0},
    };
    SkewSweepOptions grid = {.runs = DEFAULT_RUNS};
    bool records = has_command(argc, argv);
    Command form = *command;
    form.takes &= records ? ~(unsigned)TAKES_TRACE : ~0U;
    if (!cli_parse(&form, argc, argv, own, &options, error) || !options_run(&options, &grid.run, error) ||
        !cli_count("--jobs", jobs, &grid.jobs, error))
        return STATUS_BAD_INPUT;
    if (!cli_whole("--runs", runs, 0, &grid.runs, error))
        return STATUS_BAD_INPUT;
    g_auto(GStrv) systems = options.system ? g_strsplit(options.system, ",", -1) : NULL;
    grid.input = options_input(&options);
    grid.systems = (const char *const *)systems;
    grid.gpus = gpus;
    grid.vary = (const char *const *)options.varied;
    grid.out = out;
    g_auto(Outfile) page = {0};
    if (!find_task(&grid, options.arguments[0], error) ||
        (grid.task == 0 && !outfile_open_extra(&page, "--html", options.html, &options, error)))
        return STATUS_BAD_INPUT;

    if (grid.task == 0)
        grid.progress = progress_begin(NULL, "points");
    g_autoptr(SkewSweep) result =
        records ? sweep_command(options.arguments, &grid, error) : skew_sweep(options.arguments[0], &grid, error);
    if (!result)
        return STATUS_BAD_INPUT;
    if (grid.task != 0)
        return STATUS_FINE; // task 0 speaks for all, and a launcher would end it at another's failure
    skew_sweep_write_warnings(result, stderr);
    skew_sweep_write(result, options_format(&options), stdout);
    if (page.file)
        skew_sweep_write_html(result, page.file);
    if (!outfile_commit(&page, error))
        return STATUS_BAD_INPUT;
    return skew_sweep_failures(result) ? STATUS_BAD_INPUT : STATUS_FINE;
}

const Command SWEEP_COMMAND = {
    .name = "sweep",
    .arguments = "TRACE | -- COMMAND...",
    .summary = "Runs a grid of GPU counts, systems and values, and finds where races bite and what is fastest",
    .examples =
        "  skew sweep traces/latent-race.jsonl --gpus 2..16 --vary nvlink.gb_per_s=50,150,450\n"
        "  skew sweep traces/latent-race.jsonl --system h100-sxm,a100-sxm --csv\n"
        "  skew sweep --gpus 8,64,512 --vary tp=1,8 -- python train.py --tp {tp}\n"
        "  mpirun -n 3 skew sweep gen:llama-3d --gpus 64 --vary work.tp=1..8 --vary work.pp=1..8 --out points\n",
    .takes = TAKES_TRACE | TAKES_TIMING | TAKES_JSON | TAKES_HTML | TAKES_CSV,
    .run = sweep,
};
