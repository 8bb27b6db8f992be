#include "tools/record/command/launcher.h"

#include "models/system/system.h"
#include "sim/import/recording/log.h"
#include "tools/cli/home.h"
#include "tools/cli/terminal/signals.h"
#include "tools/record/command/keeper.h"
#include "tools/record/device/card.h"

#include <math.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEVICE_FILE "libcuda.so.1"

static char *make_folder(void *error) {
    g_autoptr(GError) cause = NULL;
    g_autofree char *folder = g_dir_make_tmp("skew-record-XXXXXX", &cause);
    if (!folder)
        fail(error, "%s; set TMPDIR to a folder that you can write", cause->message);
    return folder ? g_canonicalize_filename(folder, NULL) : NULL;
}

LogsFolder *logs_folder_new(GError **error) {
    return temporary_make(make_folder, error);
}

void logs_folder_remove(LogsFolder *folder) {
    temporary_remove(folder);
    temporary_forget(folder);
    g_free(folder);
}

static char *find_device(GError **error) {
    g_autofree char *file = home_find("lib/skew/" DEVICE_FILE);
    if (!file)
        fail(error, "the program has no virtual device in lib/skew; build or install skew again");
    return file ? g_path_get_dirname(file) : NULL;
}

static char **prepend(char **environment, const char *variable, const char *value) {
    const char *old = g_environ_getenv(environment, variable);
    g_autofree char *joined = g_strjoin(":", value, old && *old ? old : NULL, NULL);
    return g_environ_setenv(environment, variable, joined, true);
}

static char *describe_card(const SkewSystem *system) {
    return g_strdup_printf("%.0f %.0f %.0f %.0f %.0f %s", fmin(system_hbm_bytes(system), 0x1p62),
                           system->gpu.capability * 10, system->gpu.sms, fmin(system->gpu.l2_mib * 0x1p20, INT32_MAX),
                           fmin(system->gpu.clock_ghz * 1e6, INT32_MAX), system_gpu_name(system));
}

static char **environment_for(const RecordedCommand *recorded, const char *folder, const char *home) {
    g_autofree char *device = g_build_filename(home, DEVICE_FILE, NULL),
                    *python = g_build_filename(home, "python", NULL), *gpus = g_strdup_printf("%u", recorded->gpus);
    g_autofree char *seed = g_strdup_printf("%" G_GUINT64_FORMAT, recorded->seed),
                    *card = describe_card(recorded->system);
    char **environment = g_get_environ();
    environment = prepend(environment, "LD_PRELOAD", device);
    environment = prepend(environment, "LD_LIBRARY_PATH", home);
    environment = prepend(environment, "PYTHONPATH", python);
    environment = prepend(environment, "ASAN_OPTIONS", "verify_asan_link_order=0"); // the device comes first
    environment = g_environ_setenv(environment, RECORD_FOLDER_VARIABLE, folder, true);
    environment = g_environ_setenv(environment, RECORD_GPUS_VARIABLE, gpus, true);
    environment = g_environ_setenv(environment, RECORD_SEED_VARIABLE, seed, true);
    environment = g_environ_setenv(environment, RECORD_CARD_VARIABLE, card, true);
    environment = g_environ_unsetenv(environment, RECORD_WORLD_VARIABLE);
    environment = g_environ_unsetenv(environment, "CUDA_VISIBLE_DEVICES"); // it speaks of real GPUs
    if (!recorded->annotations)
        return g_environ_unsetenv(environment, RECORD_ANNOTATIONS_VARIABLE);
    g_autofree char *annotations = g_canonicalize_filename(recorded->annotations, NULL);
    return g_environ_setenv(environment, RECORD_ANNOTATIONS_VARIABLE, annotations, true);
}

// LD_PRELOAD cannot name a path with a space or a colon, so such a home is reached through a link.
static char *reachable_home(const char *folder, GError **error) {
    g_autofree char *home = find_device(error), *link = g_build_filename(folder, "device", NULL);
    if (!home || !strpbrk(home, " :;"))
        return g_steal_pointer(&home);
    if (!strpbrk(link, " :;") && symlink(home, link) == 0)
        return g_steal_pointer(&link);
    fail(error, "`%s` cannot be preloaded, since its path has a space or a colon; set TMPDIR to a folder that has none",
         home);
    return NULL;
}

bool launcher_begin(Launcher *launcher, const RecordedCommand *recorded, const char *folder, GError **error) {
    g_autofree char *home = reachable_home(folder, error);
    if (!home)
        return false;
    *launcher = (Launcher){recorded, folder, environment_for(recorded, folder, home),
                           .keepers = g_array_new(false, false, sizeof(pid_t))};
    sigemptyset(&launcher->awaited);
    const int awaited[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < G_N_ELEMENTS(awaited); i++)
        sigaddset(&launcher->awaited, awaited[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &launcher->awaited, &launcher->mask);
    return true;
}

pid_t launcher_start(Launcher *launcher, char **command, char **environment, const char *output, GError **error) {
    pid_t keeper = keeper_start(&(KeptProgram){command, environment, &launcher->mask, launcher->folder, output,
                                               launcher->recorded->output_to_stderr},
                                error);
    if (keeper)
        g_array_append_val(launcher->keepers, keeper);
    return keeper;
}

void launcher_signal(const Launcher *launcher, int number) {
    for (uint32_t i = 0; i < launcher->keepers->len; i++)
        kill(g_array_index(launcher->keepers, pid_t, i), number);
}

// A terminal's interrupt reaches the programs by itself. One that was sent to skew alone is passed on, and programs
// that outlast two more are killed.
pid_t launcher_await(Launcher *launcher, int *status) {
    for (uint32_t i = 0; i < launcher->keepers->len; i++) {
        pid_t keeper = g_array_index(launcher->keepers, pid_t, i);
        if (waitpid(keeper, status, WNOHANG) != 0) {
            g_array_remove_index(launcher->keepers, i);
            return keeper;
        }
    }
    siginfo_t info;
    const struct timespec moment = {.tv_nsec = 20000000};
    if (sigtimedwait(&launcher->awaited, &info, &moment) < 0 || info.si_signo == SIGCHLD)
        return 0;
    if (++launcher->interrupts > 2 || info.si_code != SI_KERNEL)
        launcher_signal(launcher, launcher->interrupts > 2 ? KEEPER_KILL : info.si_signo);
    return 0;
}

void launcher_end(Launcher *launcher) {
    if (!launcher->keepers)
        return;
    launcher_signal(launcher, KEEPER_KILL);
    for (int status = 0; launcher->keepers->len;)
        launcher_await(launcher, &status);
    // An interrupt that came as the program ended must not cost the recording.
    while (sigtimedwait(&launcher->awaited, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &launcher->mask, NULL);
    g_clear_pointer(&launcher->keepers, g_array_unref);
    g_strfreev(launcher->environment);
}

bool recorded_run(const RecordedCommand *recorded, const char *folder, RecordedEnd *end, GError **error) {
    g_auto(Launcher) launcher = {0};
    if (!launcher_begin(&launcher, recorded, folder, error) ||
        !launcher_start(&launcher, recorded->command, launcher.environment, NULL, error))
        return false;
    while (!launcher_await(&launcher, &end->status))
        continue;
    end->interrupted = launcher.interrupts;
    return true;
}
