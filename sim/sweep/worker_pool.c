#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for sched_getaffinity
#include "sim/sweep/worker_pool.h"

#include "sim/base/child.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct {
    pid_t process;
    int socket;
    const void *request; // NULL while it is idle
    GString *answer;     // so far
} Worker;

struct WorkerPool {
    WorkerPoolWork work;
    GArray *workers; // Worker
};

static Worker *worker_at(const WorkerPool *worker_pool, uint32_t index) {
    return &g_array_index(worker_pool->workers, Worker, index);
}

static bool send_all(int socket, const void *bytes, size_t length) {
    for (size_t sent = 0; sent < length;) {
        ssize_t count = send(socket, (const char *)bytes + sent, length - sent, MSG_NOSIGNAL);
        if (count < 0 && errno != EINTR)
            return false;
        sent += (size_t)MAX(count, 0);
    }
    return true;
}

// When memory runs out, the kernel should end a worker, and not the process that holds every result.
static void volunteer_for_oom_killer(void) {
    FILE *score = fopen("/proc/self/oom_score_adj", "we");
    if (!score)
        return;
    fputs("1000", score);
    fclose(score);
}

static _Noreturn void be_worker(const WorkerPool *worker_pool, int socket) {
    volunteer_for_oom_killer();
    for (uint32_t i = 0; i < worker_pool->workers->len; i++)
        close(worker_at(worker_pool, i)->socket);
    size_t size = worker_pool->work.request_size;
    void *request = g_malloc(size);
    while (recv(socket, request, size, MSG_WAITALL) == (ssize_t)size) {
        g_autofree char *answer = worker_pool->work.work(worker_pool->work.context, request);
        if (!send_all(socket, answer, strlen(answer)) || !send_all(socket, "\n", 1))
            break;
    }
    _exit(0);
}

static Worker *hire(WorkerPool *worker_pool, GError **error) {
    int ends[2] = {-1, -1};
    pid_t process = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? child_fork() : -1;
    if (process == 0) {
        close(ends[0]);
        be_worker(worker_pool, ends[1]);
    }
    if (process < 0) {
        fail(error, "cannot start its process: %s; give fewer --jobs, or raise the limits", g_strerror(errno));
        close(ends[0]);
    } else {
        g_array_append_vals(worker_pool->workers, &(Worker){process, ends[0], NULL, g_string_new(NULL)}, 1);
    }
    close(ends[1]);
    return process < 0 ? NULL : worker_at(worker_pool, worker_pool->workers->len - 1);
}

// Returns how the worker ended, as waitpid has it.
static int dismiss(WorkerPool *worker_pool, uint32_t index) {
    Worker *worker = worker_at(worker_pool, index);
    close(worker->socket);
    int status = 0;
    while (waitpid(worker->process, &status, 0) < 0 && errno == EINTR) {
    }
    g_string_free(worker->answer, true);
    g_array_remove_index(worker_pool->workers, index);
    return status;
}

static Worker *idle_worker(WorkerPool *worker_pool, GError **error) {
    for (uint32_t i = 0; i < worker_pool->workers->len; i++)
        if (!worker_at(worker_pool, i)->request)
            return worker_at(worker_pool, i);
    return hire(worker_pool, error);
}

// Reads what a busy worker has sent. Returns whether its request is over.
static bool hear(WorkerPool *worker_pool, uint32_t index) {
    Worker *worker = worker_at(worker_pool, index);
    char chunk[1 << 12];
    ssize_t count = read(worker->socket, chunk, sizeof chunk);
    if (count > 0)
        g_string_append_len(worker->answer, chunk, count);
    if (count > 0 ? chunk[count - 1] != '\n' : count < 0 && errno == EINTR)
        return false;
    const void *request = g_steal_pointer(&worker->request);
    if (count > 0) {
        worker_pool->work.done(worker_pool->work.context, request, worker->answer->str, NULL);
        g_string_truncate(worker->answer, 0);
        return true;
    }
    int status = dismiss(worker_pool, index);
    g_autoptr(GError) error = NULL;
    child_fail(&error, "its process", status);
    worker_pool->work.done(worker_pool->work.context, request, NULL, error);
    return true;
}

// Waits for the busy workers to speak, and returns how many requests that ends.
static uint32_t listen_to_all(WorkerPool *worker_pool) {
    uint32_t count = worker_pool->workers->len, ended = 0;
    g_autofree struct pollfd *sockets = g_new0(struct pollfd, count);
    for (uint32_t i = 0; i < count; i++)
        sockets[i] = (struct pollfd){
            .fd = worker_at(worker_pool, i)->request ? worker_at(worker_pool, i)->socket : -1, POLLIN, 0};
    poll(sockets, count, -1);
    for (uint32_t i = count; i--;)
        ended += sockets[i].revents && hear(worker_pool, i);
    return ended;
}

void worker_pool_run(WorkerPool *worker_pool, const GArray *requests, uint32_t jobs) {
    for (uint32_t next = 0, busy = 0; next < requests->len || busy;) {
        if (next == requests->len || busy >= jobs) {
            busy -= listen_to_all(worker_pool);
            continue;
        }
        const void *request = requests->data + next * worker_pool->work.request_size;
        g_autoptr(GError) error = NULL;
        Worker *worker = idle_worker(worker_pool, &error);
        if (!worker && busy) {
            jobs = busy; // the machine allows no more
            continue;
        }
        next++;
        if (!worker) {
            worker_pool->work.done(worker_pool->work.context, request, NULL, error);
            continue;
        }
        worker->request = request;
        send_all(worker->socket, request, worker_pool->work.request_size); // if it is dead, listening tells
        busy++;
    }
}

uint32_t worker_pool_usual_size(uint32_t sharers) {
    uint32_t share = MAX(g_get_num_processors() / MAX(sharers, 1), 1);
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? MIN(share, (uint32_t)CPU_COUNT(&allowed)) : share;
}

WorkerPool *worker_pool_new(WorkerPoolWork work) {
    return g_memdup2(&(WorkerPool){work, g_array_new(false, false, sizeof(Worker))}, sizeof(WorkerPool));
}

void worker_pool_dismiss(WorkerPool *worker_pool) {
    while (worker_pool->workers->len)
        dismiss(worker_pool, worker_pool->workers->len - 1);
}

void worker_pool_free(WorkerPool *worker_pool) {
    worker_pool_dismiss(worker_pool);
    g_array_unref(worker_pool->workers);
    g_free(worker_pool);
}
