// GLib and SimGrid abort when an allocation fails. The program catches that, and says what happened.
#include "tools/cli/memory.h"

#include "sim/base/child.h"
#include "sim/base/json.h"
#include "sim/base/text.h"
#include "tools/cli/terminal/signals.h"
#include "tools/cli/terminal/status.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#if MEMORY_IS_GUARDED

enum { LONGEST_COMMAND = 200 };

static char last_words[2048];
static pid_t speaker;

static _Noreturn void run_out(void) {
    if (getpid() != speaker)
        _exit(CHILD_OUT_OF_MEMORY);
    signals_tidy();
    G_GNUC_UNUSED ssize_t written = write(STDERR_FILENO, last_words, strlen(last_words));
    _exit(STATUS_BAD_INPUT);
}

static void on_glib_error(const char *domain, GLogLevelFlags level, const char *message, void *context) {
    if (strstr(message, "failed to allocate"))
        run_out();
    g_log_default_handler(domain, level, message, context);
}

// GLib aborts in this way when it has no memory even for its message.
static void on_abort(G_GNUC_UNUSED int number) {
    if (errno == ENOMEM)
        run_out();
}

// The least limit in the file `name` of a control group and of those above it.
static uint64_t group_limit(const char *root, char *group, const char *name) {
    uint64_t least = UINT64_MAX;
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        g_autofree char *path = g_build_filename(root, group, name, NULL), *text = NULL;
        if (g_file_get_contents(path, &text, NULL, NULL) && g_ascii_isdigit(*text))
            least = MIN(least, g_ascii_strtoull(text, NULL, 10));
    }
    return least;
}

static uint64_t memory_at_hand(void) {
    struct sysinfo machine;
    if (sysinfo(&machine) != 0)
        return RLIM_INFINITY;
    uint64_t least = (uint64_t)machine.totalram * machine.mem_unit;
    g_autofree char *groups = NULL;
    g_auto(GStrv) lines =
        g_strsplit(g_file_get_contents("/proc/self/cgroup", &groups, NULL, NULL) ? groups : "", "\n", -1);
    for (char **line = lines; *line; line++) {
        char *old = strstr(*line, ":memory:");
        uint64_t limit = UINT64_MAX;
        if (g_str_has_prefix(*line, "0::"))
            limit = group_limit("/sys/fs/cgroup", *line + strlen("0::"), "memory.max");
        else if (old)
            limit = group_limit("/sys/fs/cgroup/memory", old + strlen(":memory:"), "memory.limit_in_bytes");
        least = MIN(least, limit);
    }
    return least + (uint64_t)machine.totalswap * machine.mem_unit;
}

void memory_guard(char **argv, bool cap) {
    struct rlimit data = {RLIM_INFINITY, RLIM_INFINITY}, all = data;
    getrlimit(RLIMIT_DATA, &data);
    getrlimit(RLIMIT_AS, &all);
    if (cap && data.rlim_cur == RLIM_INFINITY) {
        data.rlim_cur = memory_at_hand();
        setrlimit(RLIMIT_DATA, &data);
    }
    rlim_t limit = MIN(data.rlim_cur, all.rlim_cur);
    g_autofree char *whole = g_strjoinv(" ", argv + 1), *safe = text_printable(whole),
                    *command = text_shorten(safe, LONGEST_COMMAND);
    g_snprintf(last_words, sizeof last_words, "skew: `%s` ran out of memory%s%s; " MEMORY_CURE "\n", command,
               limit == RLIM_INFINITY ? "" : ", at the limit of ",
               limit == RLIM_INFINITY ? "" : text_bytes((double)limit).text);
    speaker = getpid();
    cJSON_InitHooks(&(cJSON_Hooks){g_malloc, g_free}); // or it would drop data in silence
    g_log_set_handler("GLib", G_LOG_LEVEL_ERROR | G_LOG_FLAG_FATAL, on_glib_error, NULL);
    sigaction(SIGABRT, &(struct sigaction){.sa_handler = on_abort, .sa_flags = SA_RESETHAND}, NULL);
}

#else

void memory_guard(G_GNUC_UNUSED char **argv, G_GNUC_UNUSED bool cap) {
}

#endif
