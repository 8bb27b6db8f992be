// A signal handler may write to a pipe, so nothing here allocates.
#include "processes.h"

#include "trace_threads.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <unistd.h>

// A channel's file begins with this, and goes on with marks.
typedef struct {
    uint64_t written, read;     // bytes
    uint64_t marks, marks_read; // how many
} Channel;

// The write that began at this byte followed the position.
typedef struct {
    uint64_t start;
    Position position;
} Mark;

// One byte that all processes of the recording see, or NULL outside a recording.
static volatile char *sharing_flag(void) {
    static void *flag;
    void *mapped = __atomic_load_n(&flag, __ATOMIC_ACQUIRE);
    const char *folder = mapped ? NULL : getenv(RECORD_FOLDER_VARIABLE);
    if (folder) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/sharing", folder);
        int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        mapped = file >= 0 && ftruncate(file, 1) == 0 ? mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0)
                                                      : MAP_FAILED;
        if (file >= 0)
            close(file);
        __atomic_store_n(&flag, mapped, __ATOMIC_RELEASE);
    }
    return mapped == MAP_FAILED ? NULL : mapped;
}

static void note_failure(void) {
    session_gap("the virtual device could not pass order between processes; make room in the temporary folder");
}

void processes_begin_sharing(void) {
    if (sharing_flag())
        *sharing_flag() = true;
    else
        note_failure();
    session_assume("Processes order each other by pipes, sockets and waiting for an exit, and through shared memory or "
                   "files only where declared.");
}

bool processes_share(void) {
    volatile char *flag = sharing_flag();
    return flag && *flag;
}

// Opens the file of a key or a channel, and locks it until it is closed.
static int open_locked(const char *kind, const char *name) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325); // FNV-1a
    for (; *name; name++)
        hash = (hash ^ (unsigned char)*name) * UINT64_C(0x100000001b3);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%" PRIx64 ".%s", session_folder(), hash, kind);
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0 || TEMP_FAILURE_RETRY(flock(file, LOCK_EX)) != 0)
        note_failure();
    return file;
}

// Returns false past the end of the file.
static bool load(int file, void *data, size_t bytes, uint64_t at) {
    return pread(file, data, bytes, (off_t)at) == (ssize_t)bytes;
}

static void store(int file, const void *data, size_t bytes, uint64_t at) {
    if (pwrite(file, data, bytes, (off_t)at) != (ssize_t)bytes)
        note_failure();
}

// A bystander, such as a store's server, serves many threads, and would order them all.
static size_t export_order(Position *positions) {
    return trace_thread_is_bystander() ? 0 : trace_thread_export(positions);
}

static void import_order(Position position) {
    if (!trace_thread_is_bystander())
        trace_thread_import(position);
}

// A key's file has one position for each trace thread.
void processes_publish(const char *key) {
    LOCKED;
    Position positions[RECORD_MAX_TRACE_THREADS], old;
    size_t count = processes_share() ? export_order(positions) : 0;
    int file = count ? open_locked("key", key) : -1;
    for (const Position *new = positions; new < positions + count; new ++) {
        uint64_t at = 0;
        bool found = false;
        while (!found && load(file, &old, sizeof old, at)) {
            found = old.process == new->process &&old.trace_thread == new->trace_thread;
            at += found ? 0 : sizeof old;
        }
        if (!found || old.calls < new->calls)
            store(file, new, sizeof *new, at);
    }
    if (file >= 0)
        close(file);
}

void processes_follow(const char *key) {
    LOCKED;
    if (!processes_share())
        return;
    int file = open_locked("key", key);
    Position position;
    for (uint64_t at = 0; load(file, &position, sizeof position, at); at += sizeof position)
        import_order(position);
    close(file);
}

// For a rendezvous that shares memory, and whose order the Python package follows.
API void skew_python_share(void) {
    LOCKED;
    processes_begin_sharing();
    session_fact("\"rendezvous\"");
}

API void skew_python_publish(const char *key) {
    processes_publish(key);
}

API void skew_python_follow(const char *key) {
    processes_follow(key);
}

#define EXIT_KEY "exit of %d"

void processes_note_exit(void) {
    char key[32];
    snprintf(key, sizeof key, EXIT_KEY, (int)getpid());
    LOCKED;
    trace_thread_acquire_all();
    processes_publish(key);
}

void processes_follow_exit(int process_id) {
    char key[32];
    snprintf(key, sizeof key, EXIT_KEY, process_id);
    processes_follow(key);
}

static int open_channel(const char *name, Channel *channel) {
    int file = open_locked("channel", name);
    if (!load(file, channel, sizeof *channel, 0))
        *channel = (Channel){0};
    return file;
}

static void close_channel(int file, const Channel *channel) {
    store(file, channel, sizeof *channel, 0);
    close(file);
}

void channel_note_write(const char *name, size_t bytes) {
    LOCKED;
    Position positions[RECORD_MAX_TRACE_THREADS];
    Channel channel;
    int file = open_channel(name, &channel);
    for (size_t i = 0, count = export_order(positions); i < count; i++)
        store(file, &(Mark){channel.written, positions[i]}, sizeof(Mark),
              sizeof channel + channel.marks++ * sizeof(Mark));
    channel.written += bytes;
    close_channel(file, &channel);
}

void channel_note_unwritten(const char *name, size_t bytes) {
    LOCKED;
    Channel channel;
    int file = open_channel(name, &channel);
    channel.written -= MIN(bytes, channel.written);
    close_channel(file, &channel);
}

// Bytes that were written before any process shared anything were not counted.
void channel_note_read(const char *name, size_t bytes) {
    LOCKED;
    Channel channel;
    int file = open_channel(name, &channel);
    channel.read = MIN(channel.read + bytes, channel.written);
    Mark mark;
    while (load(file, &mark, sizeof mark, sizeof channel + channel.marks_read * sizeof mark) &&
           mark.start < channel.read) {
        import_order(mark.position);
        channel.marks_read++;
    }
    close_channel(file, &channel);
}
