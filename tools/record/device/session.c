// A line is in the log when its call returns, so a crash loses nothing. A forked child starts a log of its own.
#include "session.h"

#include "calls.h"
#include "processes.h"
#include "world.h"

#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

static struct {
    mtx_t lock;
    char *folder;
    int gpus;
    int log;
    pid_t owner; // the process that opened the log, or 0
    uint64_t last_id;
    char **said;
    size_t said_count;
} session;

static _Thread_local int depth, last_fault;

static void lock_for_fork(void) {
    session_lock();
}

static void unlock_in_parent(void) {
    session_unlock(NULL);
}

static void unlock_in_child(void) {
    if (session.owner)
        close(session.log);
    session.owner = 0;
    session_unlock(NULL);
}

static void log_exit(int status, UNUSED void *context) {
    if (session.owner != getpid())
        return;
    calls_write_queued();
    processes_note_exit();
    char line[64];
    int length = snprintf(line, sizeof line, "{\"op\":\"exit\",\"status\":%d}\n", status & 0xff);
    UNUSED ssize_t written = write(session.log, line, (size_t)length); // a log without it counts as cut short
}

// Python's worker processes leave this way.
API void _exit(int status) { // NOLINT(bugprone-reserved-identifier)
    log_exit(status, NULL);
    for (;;)
        syscall(SYS_exit_group, status);
}
API void _Exit(int status) { // NOLINT(bugprone-reserved-identifier)
    _exit(status);
}

static void start(void) {
    const char *gpus = getenv(RECORD_GPUS_VARIABLE);
    long count = gpus ? strtol(gpus, NULL, 10) : 0;
    session.gpus = (int)MIN(MAX(count, 0), RECORD_MAX_GPUS);
    session.folder = duplicate_string(getenv(RECORD_FOLDER_VARIABLE));
    backtrace(&(void *){NULL}, 1); // its first use loads a library, which must not happen under the lock
    mtx_init(&session.lock, mtx_plain);
    pthread_atfork(lock_for_fork, unlock_in_parent, unlock_in_child);
    on_exit(log_exit, NULL);
}

int session_lock(void) {
    static once_flag once = ONCE_FLAG_INIT;
    if (!depth++) {
        call_once(&once, start);
        mtx_lock(&session.lock);
    }
    return 0;
}

void session_unlock(UNUSED const int *held) {
    if (!--depth)
        mtx_unlock(&session.lock);
}

bool session_is_locked(void) {
    return depth;
}

void session_yield(void) {
    mtx_unlock(&session.lock);
    usleep(200);
    mtx_lock(&session.lock);
}

static _Noreturn void give_up(const char *why) {
    fprintf(stderr, "skew: the virtual device cannot write its log: %s\n", why);
    abort();
}

const char *session_folder(void) {
    if (!session.folder)
        give_up(RECORD_FOLDER_VARIABLE " is not set; run the program under `skew record`, and keep its environment");
    return session.folder;
}

static void open_log(void) {
    for (uint64_t number = 1; !session.owner; number++) {
        TEXT path = {0};
        text_add(&path, "%s/%" PRIu64 ".log", session_folder(), number);
        session.log = open(path.bytes, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);
        if (session.log < 0 && errno != EEXIST)
            give_up(strerror(errno));
        if (session.log >= 0) {
            session.owner = getpid();
            session.last_id = number << 32;
            session_fact("\"process\",\"version\":%d", RECORD_LOG_VERSION);
            world_announce();
        }
    }
}

uint64_t session_new_id(void) {
    open_log();
    return ++session.last_id;
}

uint32_t session_number(void) {
    open_log();
    return (uint32_t)(session.last_id >> 32);
}

bool session_is_number(uint32_t number) {
    return session.owner && session_number() == number;
}

void session_write(const Text *lines) {
    open_log();
    for (size_t done = 0; done < lines->length;) {
        ssize_t written = write(session.log, lines->bytes + done, lines->length - done);
        if (written < 0 && errno != EINTR)
            give_up(strerror(errno));
        done += (size_t)MAX(written, 0);
    }
}

void session_fact(const char *format, ...) {
    TEXT line = {0};
    text_add(&line, "{\"op\":");
    va_list arguments;
    va_start(arguments, format);
    text_add_va(&line, format, arguments);
    va_end(arguments);
    text_add(&line, "}\n");
    session_write(&line);
}

void session_name(const char *kind, uint64_t id, const char *name, const char *at) {
    TEXT fields = {0};
    text_add(&fields, "\"%s\":%" PRIu64, kind, id);
    text_add_field(&fields, "name", name);
    text_add_lines(&fields, "at", at);
    session_fact("\"name\",%s", fields.bytes);
}

static bool say_once(const char *kind, const char *text) {
    for (size_t i = 0; i < session.said_count; i++)
        if (strcmp(session.said[i], text) == 0)
            return false;
    APPEND(session.said, session.said_count, duplicate_string(text));
    TEXT line = {0};
    text_add(&line, "{\"op\":\"%s\"", kind);
    text_add_field(&line, "text", text);
    text_add(&line, "}\n");
    session_write(&line);
    return true;
}

void session_gap(const char *format, ...) {
    TEXT text = {0};
    va_list arguments;
    va_start(arguments, format);
    text_add_va(&text, format, arguments);
    va_end(arguments);
    say_once("gap", text.bytes);
}

void session_gap_for_now(const char *text, bool opens) {
    TEXT fields = {0};
    text_add_field(&fields, "text", text);
    session_fact("\"%s_gap\"%s", opens ? "open" : "close", fields.bytes);
}

void session_assume(const char *sentence) {
    say_once("assume", sentence);
}

void session_check_flags(const char *what, uint64_t flags, uint64_t known) {
    if (flags & ~known)
        session_gap("%s has the flags %#" PRIx64 ", which the virtual device does not model", what, flags & ~known);
}

int session_refuse(const char *call) {
    LOCKED;
    TEXT text = {0};
    text_add(&text, "the virtual device does not implement %s", call);
    if (say_once("gap", text.bytes))
        fprintf(stderr, "skew: %s, so the call fails\n", text.bytes);
    return strncmp(call, "cuda", strlen("cuda")) == 0 ? fault(NOT_SUPPORTED) : NOT_SUPPORTED;
}

int fault(int code) {
    if (code == INVALID_HANDLE) {
        LOCKED;
        session_gap("a call is given a stream, an event or a graph that is destroyed or was never made");
    }
    return keep_fault(code);
}

int keep_fault(int code) {
    return last_fault = code;
}

int take_last_fault(bool clear) {
    int code = last_fault;
    last_fault = clear ? SUCCESS : code;
    return code;
}

int gpu_count(void) {
    return session.gpus;
}
