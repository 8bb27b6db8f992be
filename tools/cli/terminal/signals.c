#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for getdents64
#include "tools/cli/terminal/signals.h"

#include "tools/cli/terminal/progress.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <unistd.h>

// SIGABRT is how GLib ends a program that is out of memory.
static const int FATAL[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGXCPU, SIGABRT, SIGUSR1, SIGUSR2, SIGALRM};

static GSList *temporaries; // char *; it changes only while signals are blocked
static pid_t owner;

// By system calls alone, since a handler may not allocate.
void temporary_remove(const char *path) {
    if (unlink(path) == 0)
        return;
    int folder = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    _Alignas(struct dirent64) char entries[4096];
    for (ssize_t length = 0; (length = getdents64(folder, entries, sizeof entries)) > 0;) {
        for (ssize_t at = 0; at < length;) {
            const struct dirent64 *entry = (const struct dirent64 *)(entries + at);
            unlinkat(folder, entry->d_name, 0);
            at += entry->d_reclen;
        }
    }
    close(folder);
    rmdir(path);
}

void signals_tidy(void) {
    if (getpid() != owner)
        return;
    for (const GSList *item = temporaries; item; item = item->next)
        temporary_remove(item->data);
    progress_abandon();
}

_Noreturn void signals_die_of(int number) {
    signals_tidy();
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    _exit(128 + number); // a container's first process cannot be ended that way
}

// Unlike ignoring a signal, this is not handed on to the programs that skew runs.
static void carry_on(G_GNUC_UNUSED int number) {
}

static void handle(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, before;
    sigfillset(&action.sa_mask);
    if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
        sigaction(number, &action, NULL);
}

void signals_catch(void) {
    owner = getpid();
    for (size_t i = 0; i < G_N_ELEMENTS(FATAL); i++)
        handle(FATAL[i], signals_die_of);
    handle(SIGPIPE, carry_on);
    handle(SIGXFSZ, carry_on);
}

static sigset_t block_all(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    return before;
}

char *temporary_make(char *(*make)(void *context), void *context) {
    sigset_t before = block_all();
    char *path = make(context);
    int cause = errno;
    if (path)
        temporaries = g_slist_prepend(temporaries, path);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = cause;
    return path;
}

void temporary_forget(const char *path) {
    sigset_t before = block_all();
    temporaries = g_slist_remove(temporaries, path);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

bool temporary_any(void) {
    return temporaries;
}
