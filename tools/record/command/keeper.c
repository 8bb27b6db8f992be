#include "tools/record/command/keeper.h"

#include "tools/cli/terminal/signals.h"

#include <errno.h>
#include <fcntl.h>
#include <glib-unix.h>
#include <spawn.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

// Returns 0, or the cause of the failure.
static int spawn(const KeptProgram *program, pid_t *child) {
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_t actions;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    posix_spawnattr_setsigmask(&attributes, program->mask);
    posix_spawn_file_actions_init(&actions);
    if (program->output) {
        posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, program->output, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    }
    if (program->output || program->output_to_stderr)
        posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    int cause = posix_spawnp(child, program->command[0], &actions, &attributes, program->command, program->environment);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return cause;
}

// The limit counts the virtual GPUs' memory, and `sweep` and `fix` have set it to that of the machine.
static void lift_data_limit(void) {
    struct rlimit data = {0};
    if (getrlimit(RLIMIT_DATA, &data) == 0)
        setrlimit(RLIMIT_DATA, &(struct rlimit){data.rlim_max, data.rlim_max});
}

// 0 if the process is gone.
static pid_t parent_of(const char *process) {
    g_autofree char *path = g_strconcat("/proc/", process, "/stat", NULL), *text = NULL;
    const char *name_end = g_file_get_contents(path, &text, NULL, NULL) ? strrchr(text, ')') : NULL;
    return name_end && strlen(name_end) > strlen(") S ") ? (pid_t)strtol(name_end + strlen(") S "), NULL, 10) : 0;
}

static bool kill_children(void) {
    g_autoptr(GDir) processes = g_dir_open("/proc", 0, NULL);
    bool any = false;
    for (const char *name = NULL; processes && (name = g_dir_read_name(processes));)
        if (g_ascii_isdigit(*name) && parent_of(name) == getpid())
            any |= kill((pid_t)strtol(name, NULL, 10), SIGKILL) == 0;
    return any;
}

// The children of each that dies become the keeper's own.
static void kill_descendants(void) {
    while (kill_children() && wait(NULL) > 0)
        while (waitpid(-1, NULL, WNOHANG) > 0)
            continue;
}

static _Noreturn void end_as(int status) {
    if (!WIFSIGNALED(status))
        _exit(WEXITSTATUS(status));
    setrlimit(RLIMIT_CORE, &(struct rlimit){0}); // the program's own core dump is the one of interest
    signals_die_of(WTERMSIG(status));
}

static _Noreturn void keep(const KeptProgram *program, pid_t skew, int report) {
    sigset_t all;
    sigfillset(&all);
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, KEEPER_KILL);
    lift_data_limit();
    pid_t child = 0;
    int cause = getppid() == skew ? spawn(program, &child) : ESRCH, status = 0;
    setpgid(0, 0); // a signal to skew's whole group must not take the keeper too
    if (write(report, &cause, sizeof cause) != sizeof cause && !cause)
        kill(child, SIGKILL);
    close(report);
    bool interrupted = false;
    for (pid_t ended = 0; !cause && ended != child;) {
        siginfo_t info = {0};
        int number = sigwaitinfo(&all, &info);
        bool from_other = number > 0 && info.si_code == SI_USER && info.si_pid != skew && number != KEEPER_KILL;
        bool passes = !from_other && (number == SIGINT || number == SIGTERM || number == SIGHUP);
        if (from_other && getppid() == skew)
            kill(skew, number);
        if (passes || number == KEEPER_KILL)
            kill(child, passes ? number : SIGKILL);
        interrupted |= passes;
        while ((ended = waitpid(-1, &status, WNOHANG)) > 0 && ended != child)
            continue;
    }
    if (interrupted || status || getppid() != skew)
        kill_descendants();
    if (getppid() != skew)
        temporary_remove(program->folder);
    end_as(status);
}

pid_t keeper_start(const KeptProgram *program, GError **error) {
    int report[2], cause = 0;
    if (!g_unix_open_pipe(report, FD_CLOEXEC, error))
        return 0;
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, &before);
    pid_t skew = getpid(), keeper = fork();
    if (keeper == 0) {
        close(report[0]);
        keep(program, skew, report[1]);
    }
    cause = keeper < 0 ? errno : 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    close(report[1]);
    if (keeper > 0 && read(report[0], &cause, sizeof cause) != sizeof cause)
        cause = ECHILD;
    close(report[0]);
    if (!cause)
        return keeper;
    if (keeper > 0)
        waitpid(keeper, NULL, 0);
    fail(error, "cannot run `%s`: %s; give the program and its arguments after `--`", program->command[0],
         g_strerror(cause));
    return 0;
}
