#include "sim/base/child.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

// The child's last byte says what those before it are. A child that dies sends none of these.
enum { SENT_RESULT = 'R', SENT_ERROR = 'E' };

pid_t child_fork(void) {
    fflush(NULL); // or the child would write what is buffered a second time
    pid_t parent = getpid(), child = fork();
    if (child == 0)
        prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (child == 0 && getppid() != parent)
        _exit(1);
    return child;
}

static _Noreturn void be_child(ChildWork work, void *context, int out) {
    GByteArray *result = g_byte_array_new();
    GError *error = NULL;
    guint8 kind = work(context, result, &error) ? SENT_RESULT : SENT_ERROR;
    if (error)
        g_byte_array_append(g_byte_array_set_size(result, 0), (guint8 *)error->message, (guint)strlen(error->message));
    g_byte_array_append(result, &kind, 1);
    for (size_t sent = 0; sent < result->len;) {
        ssize_t count = write(out, result->data + sent, result->len - sent);
        if (count < 0 && errno != EINTR)
            _exit(1);
        sent += (size_t)MAX(count, 0);
    }
    _exit(0);
}

bool child_fail(GError **error, const char *who, int status) {
    if (WIFEXITED(status) && WEXITSTATUS(status) == CHILD_OUT_OF_MEMORY)
        return fail(error, "%s ran out of memory; " MEMORY_CURE, who);
    return fail(error, "%s died (%s); if memory did not run out, this is a bug in skew", who,
                WIFSIGNALED(status) ? g_strsignal(WTERMSIG(status)) : "it sent no result");
}

GByteArray *child_run(ChildWork work, void *context, GError **error) {
    int ends[2];
    bool piped = pipe(ends) == 0;
    pid_t child = piped ? child_fork() : -1;
    if (child == 0) {
        close(ends[0]);
        be_child(work, context, ends[1]);
    }
    if (child < 0)
        fail(error, "cannot start the simulation's process: %s; free some memory, or raise the limits",
             g_strerror(errno));
    if (!piped)
        return NULL;
    close(ends[1]);
    g_autoptr(GByteArray) result = g_byte_array_new();
    guint8 chunk[1 << 14];
    for (ssize_t count = 0; (count = read(ends[0], chunk, sizeof chunk)) > 0 || (count < 0 && errno == EINTR);)
        g_byte_array_append(result, chunk, (guint)MAX(count, 0));
    close(ends[0]);
    if (child < 0)
        return NULL;
    int status = 0;
    while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
    }
    guint8 kind = result->len && !status ? result->data[result->len - 1] : 0;
    if (kind == SENT_RESULT)
        return g_byte_array_ref(g_byte_array_set_size(result, result->len - 1));
    if (kind == SENT_ERROR)
        fail(error, "%.*s", (int)result->len - 1, (const char *)result->data);
    else
        child_fail(error, "the simulation's process", status);
    return NULL;
}
