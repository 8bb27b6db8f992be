#include "tools/record/command/ranks.h"

#include "sim/base/text.h"
#include "sim/import/recording/log.h"
#include "sim/import/recording/roster.h"
#include "tools/record/command/keeper.h"

#include <errno.h>
#include <string.h>

enum { SHOWN_OUTPUT_BYTES = 8192 };

typedef struct {
    Launcher launcher;
    const WorldLaunch *launch;
    FILE *roster, *wanted;
    GArray *started; // uint32_t
    pid_t *keepers;  // by rank; 0 until it is started
    int32_t round;
    RecordedEnd *end;
} Job;

static void job_clear(Job *job) {
    launcher_end(&job->launcher);
    g_clear_pointer(&job->roster, fclose);
    g_clear_pointer(&job->wanted, fclose);
    g_array_unref(job->started);
    g_free(job->keepers);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Job, job_clear)

// Where skew itself is a task of mpirun or Slurm, frameworks would take that task's place for the rank's.
static char **without_outer_launcher(char **environment) {
    g_autoptr(GStrvBuilder) kept = g_strv_builder_new();
    for (char **entry = environment; *entry; entry++)
        if (!g_regex_match_simple("^(OMPI|PMIX?|SLURM)_", *entry, 0, 0))
            g_strv_builder_add(kept, *entry);
    return g_strv_builder_end(kept);
}

// The variables that torchrun sets, and the world's own.
static char **environment_of(const Job *job, uint32_t rank) {
    uint32_t size = job->launch->size, gpus = job->launcher.recorded->gpus, node = rank / gpus;
    const struct {
        const char *name;
        uint32_t value;
    } numbers[] = {{"RANK", rank},
                   {"ROLE_RANK", rank},
                   {"WORLD_SIZE", size},
                   {"ROLE_WORLD_SIZE", size},
                   {"LOCAL_RANK", rank % gpus},
                   {"LOCAL_WORLD_SIZE", MIN(gpus, size - node * gpus)},
                   {"GROUP_RANK", node},
                   {"NODE_RANK", node},
                   {"GROUP_WORLD_SIZE", (size + gpus - 1) / gpus},
                   {"MASTER_PORT", 29500}, // which nothing opens, since the store has a stand-in
                   {"TORCHELASTIC_RESTART_COUNT", 0},
                   {"TORCHELASTIC_MAX_RESTARTS", 0}};
    char **environment = without_outer_launcher(job->launcher.environment);
    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        environment = g_environ_setenv(environment, numbers[i].name, text_format("%u", numbers[i].value).text, true);
    environment = g_environ_setenv(environment, "MASTER_ADDR", "127.0.0.1", true);
    environment = g_environ_setenv(environment, "TORCHELASTIC_RUN_ID", "none", true);
    environment = g_environ_setenv(environment, "OMP_NUM_THREADS", "1", false);
    return g_environ_setenv(environment, RECORD_WORLD_VARIABLE, text_format("%u:%u", size, rank).text, true);
}

// Programs report from their first rank or their last. What the others print is shown only if they fail.
static char *output_of(const Job *job, uint32_t rank) {
    return rank && rank + 1 < job->launch->size ? g_strdup_printf("%s/rank%u.out", job->launcher.folder, rank) : NULL;
}

static void show_output(const Job *job, uint32_t rank) {
    g_autofree char *path = output_of(job, rank), *text = NULL;
    size_t length = 0;
    if (path && g_file_get_contents(path, &text, &length, NULL))
        fwrite(text + length - MIN(length, SHOWN_OUTPUT_BYTES), 1, MIN(length, SHOWN_OUTPUT_BYTES), stderr);
}

static bool flush_roster(const Job *job, GError **error) {
    return fflush(job->roster) == 0 ||
           fail(error, "cannot write in `%s`: %s; make room, or set TMPDIR", job->launcher.folder, g_strerror(errno));
}

// All of a round's ranks are on the roster before any of them can look at it.
static bool start_round(Job *job, const GArray *ranks, GError **error) {
    uint32_t first = job->started->len, most = job->launch->most_running + job->launch->asked->len;
    for (uint32_t i = 0; i < ranks->len; i++) {
        uint32_t rank = g_array_index(ranks, uint32_t, i);
        if (rank >= job->launch->size || job->keepers[rank])
            continue;
        bool refused = job->started->len >= most;
        fwrite(&(RosterEntry){rank, refused ? ROSTER_REFUSED : job->round}, sizeof(RosterEntry), 1, job->roster);
        if (!refused) {
            job->keepers[rank] = -1;
            g_array_append_val(job->started, rank);
        }
    }
    job->round++;
    bool sound = flush_roster(job, error);
    for (uint32_t i = first; sound && i < job->started->len; i++) {
        uint32_t rank = g_array_index(job->started, uint32_t, i);
        g_auto(GStrv) environment = environment_of(job, rank);
        g_autofree char *output = output_of(job, rank);
        job->keepers[rank] =
            launcher_start(&job->launcher, job->launcher.recorded->command, environment, output, error);
        sound = job->keepers[rank] != 0;
    }
    return sound;
}

static bool has_stopped(const Job *job) {
    return job->end->status || job->launcher.interrupts;
}

static bool start_wanted(Job *job, GError **error) {
    g_autoptr(GArray) ranks = g_array_new(false, false, sizeof(uint32_t));
    clearerr(job->wanted);
    for (uint32_t rank = 0; fread(&rank, sizeof rank, 1, job->wanted) == 1;)
        g_array_append_val(ranks, rank);
    return !ranks->len || has_stopped(job) || start_round(job, ranks, error);
}

static bool note_end(Job *job, pid_t keeper, int status, GError **error) {
    uint32_t rank = 0;
    while (job->keepers[rank] != keeper)
        rank++;
    job->keepers[rank] = -1;
    if (status && !job->end->status) {
        *job->end = (RecordedEnd){.status = status, .has_rank = true, .rank = rank};
        show_output(job, rank);
        if (!job->launcher.interrupts)
            launcher_signal(&job->launcher, KEEPER_KILL);
    }
    fwrite(&(RosterEntry){rank, ROSTER_ENDED}, sizeof(RosterEntry), 1, job->roster);
    return flush_roster(job, error);
}

static bool run_round(Job *job, const GArray *ranks, GError **error) {
    bool sound = start_round(job, ranks, error);
    while (sound && job->launcher.keepers->len) {
        int status = 0;
        pid_t keeper = launcher_await(&job->launcher, &status);
        sound = keeper ? note_end(job, keeper, status, error) : start_wanted(job, error);
    }
    job->end->interrupted = job->launcher.interrupts;
    return sound;
}

static FILE *open_in(const char *folder, const char *name, const char *mode, GError **error) {
    g_autofree char *path = g_build_filename(folder, name, NULL);
    FILE *file = fopen(path, mode);
    if (!file)
        fail_at(error, path, 0, "cannot make it: %s; set TMPDIR to a folder that you can write", g_strerror(errno));
    return file;
}

bool ranks_run(const RecordedCommand *recorded, const WorldLaunch *launch, const char *folder, World *world,
               RecordedEnd *end, GError **error) {
    g_auto(Job) job = {.launch = launch,
                       .started = g_array_new(false, false, sizeof(uint32_t)),
                       .keepers = g_new0(pid_t, launch->size),
                       .end = end};
    if (!(job.roster = open_in(folder, ROSTER_FILE, "we", error)) ||
        !(job.wanted = open_in(folder, WANTED_FILE, "w+e", error)) ||
        !launcher_begin(&job.launcher, recorded, folder, error))
        return false;
    g_autoptr(GArray) first = g_array_new(false, false, sizeof(uint32_t));
    g_array_append_vals(first, launch->asked->data, launch->asked->len);
    g_array_append_vals(first, (uint32_t[]){0, launch->size - 1, 1}, 3);
    for (const GArray *ranks = first; ranks->len; ranks = world_wanted(world)) {
        if (!run_round(&job, ranks, error) || !world_update(world, job.started, error))
            return false;
        if (has_stopped(&job) || job.started->len >= launch->most_running + launch->asked->len)
            break;
    }
    return true;
}

GArray *ranks_read(const char *text, uint32_t size, GError **error) {
    g_autoptr(GArray) ranks = g_array_new(false, false, sizeof(uint32_t));
    g_autofree char *list =
        g_strcmp0(text, "all") == 0 ? g_strdup_printf("0-%u", size - 1) : g_strdup(text ? text : "");
    g_auto(GStrv) items = g_strsplit(list, ",", -1);
    for (char **item = items; *item; item++) {
        g_auto(GStrv) ends = g_strsplit(*item, "-", 2);
        guint64 low = 0, high = 0;
        if (!*ends || !g_ascii_string_to_unsigned(ends[0], 10, 0, size - 1, &low, NULL) ||
            !g_ascii_string_to_unsigned(ends[ends[1] != NULL], 10, low, size - 1, &high, NULL)) {
            fail(error, "--ranks cannot have `%.80s`; give ranks from 0 to %u, as in 3,8-11, or `all`", *item,
                 size - 1);
            return NULL;
        }
        for (uint32_t rank = (uint32_t)low; rank <= high; rank++)
            g_array_append_val(ranks, rank);
    }
    return g_steal_pointer(&ranks);
}
