#include "tools/record/command/launcher.h"

#include "sim/import/recording/log.h"
#include "tools/cli/home.h"

#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEVICE_FILE "libcuda.so.1"

char *logs_folder_new(GError **error) {
    g_autoptr(GError) cause = NULL;
    g_autofree char *folder = g_dir_make_tmp("skew-record-XXXXXX", &cause);
    if (!folder)
        fail(error, "%s; set TMPDIR to a folder that you can write", cause->message);
    return folder ? g_canonicalize_filename(folder, NULL) : NULL;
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

static char **environment_for(const RecordedCommand *recorded, const char *folder, const char *home) {
    g_autofree char *device = g_build_filename(home, DEVICE_FILE, NULL),
                    *python = g_build_filename(home, "python", NULL), *gpus = g_strdup_printf("%u", recorded->gpus);
    char **environment = g_get_environ();
    environment = prepend(environment, "LD_PRELOAD", device);
    environment = prepend(environment, "LD_LIBRARY_PATH", home);
    environment = prepend(environment, "PYTHONPATH", python);
    environment = prepend(environment, "ASAN_OPTIONS", "verify_asan_link_order=0"); // the device comes first
    environment = g_environ_setenv(environment, RECORD_FOLDER_VARIABLE, folder, true);
    environment = g_environ_setenv(environment, RECORD_GPUS_VARIABLE, gpus, true);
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

// A terminal's interrupt reaches the program by itself. One that was sent to skew alone is passed on, and a program
// that outlasts two more is killed.
static void await_child(pid_t child, const sigset_t *signals, int *status, bool *interrupted) {
    for (int count = 0; waitpid(child, status, WNOHANG) == 0;) {
        siginfo_t info;
        if (sigwaitinfo(signals, &info) < 0 || info.si_signo == SIGCHLD)
            continue;
        *interrupted = true;
        if (++count > 2 || info.si_code != SI_KERNEL)
            kill(child, count > 2 ? SIGKILL : info.si_signo);
    }
}

bool recorded_run(const RecordedCommand *recorded, const char *folder, int *status, bool *interrupted, GError **error) {
    g_autofree char *home = reachable_home(folder, error);
    if (!home)
        return false;
    g_auto(GStrv) environment = environment_for(recorded, folder, home);
    sigset_t signals, before;
    sigemptyset(&signals);
    const int awaited[] = {SIGCHLD, SIGINT, SIGTERM, SIGHUP};
    for (size_t i = 0; i < G_N_ELEMENTS(awaited); i++)
        sigaddset(&signals, awaited[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &signals, &before);

    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigmask(&attributes, &before);
    posix_spawn_file_actions_init(&actions);
    if (recorded->output_to_stderr)
        posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    pid_t child = 0;
    int cause = posix_spawnp(&child, recorded->command[0], &actions, &attributes, recorded->command, environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    if (!cause)
        await_child(child, &signals, status, interrupted);
    // An interrupt that came as the program ended must not cost the recording.
    while (sigtimedwait(&signals, NULL, &(struct timespec){0}) > 0)
        continue;
    sigprocmask(SIG_SETMASK, &before, NULL);
    return !cause || fail(error, "cannot run `%s`: %s; give the program and its arguments after `--`",
                          recorded->command[0], g_strerror(cause));
}
