// Host threads: each writes or reads on its own default stream, and waits for that.
#include "subject.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static char *x;
static bool is_fixed;
static atomic_bool written; // which the recorder does not see

static void write_and_wait(void) {
    writes(PER_THREAD, x);
    OK(cudaStreamSynchronize(PER_THREAD));
}

static void read_and_wait(void) {
    reads(PER_THREAD, x);
    OK(cudaStreamSynchronize(PER_THREAD));
}

static void await_written(void) {
    while (!written)
        sched_yield();
}

static pthread_t start(void *(*run)(void *), bool fixed) {
    pthread_t thread;
    if (!x) {
        x = new_buffer("x");
        is_fixed = fixed;
    }
    OK(pthread_create(&thread, NULL, run, NULL));
    return thread;
}

static void *write_only(void *context) {
    write_and_wait();
    written = true;
    return context;
}

// More threads than a process has trace threads come and go first.
SCENARIO(thread_join) {
    for (int i = 0; fixed && i < 600; i++)
        OK(pthread_join(start(write_only, fixed), NULL));
    written = false;
    pthread_t thread = start(write_only, fixed);
    await_written();
    if (fixed)
        OK(pthread_join(thread, NULL));
    read_and_wait();
    MUST(fixed || pthread_join(thread, NULL) == 0);
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static void *write_then_signal(void *context) {
    writes(PER_THREAD, x);
    MUST(!is_fixed || cudaStreamSynchronize(PER_THREAD) == 0);
    pthread_mutex_lock(&mutex);
    written = true;
    pthread_cond_signal(&changed);
    pthread_mutex_unlock(&mutex);
    return context;
}

SCENARIO(thread_condition) {
    pthread_mutex_lock(&mutex);
    pthread_t thread = start(write_then_signal, fixed);
    while (!written)
        pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
    read_and_wait();
    OK(pthread_join(thread, NULL));
}

static void lock_and_signal(void *context) {
    pthread_mutex_lock(&mutex);
    written = true;
    pthread_cond_signal(context);
    pthread_mutex_unlock(&mutex);
}

// The host function waits for its caller, and then tells it that its stream has come that far.
SCENARIO(host_function_signals) {
    void *writer = new_stream(), *other = new_stream();
    writes(writer, x = new_buffer("x"));
    if (fixed)
        pthread_mutex_lock(&mutex);
    OK(cudaLaunchHostFunc(fixed ? writer : other, lock_and_signal, &changed));
    if (!fixed)
        pthread_mutex_lock(&mutex);
    while (!written)
        pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
    read_and_wait();
    OK(cudaDeviceSynchronize());
}

static pthread_barrier_t barrier;

static void *write_between_barriers(void *context) {
    pthread_barrier_wait(&barrier);
    write_only(context);
    pthread_barrier_wait(&barrier);
    return context;
}

SCENARIO(thread_barrier) {
    OK(pthread_barrier_init(&barrier, NULL, 2));
    pthread_t thread = start(write_between_barriers, fixed);
    pthread_barrier_wait(&barrier);
    await_written();
    if (!fixed)
        read_and_wait();
    pthread_barrier_wait(&barrier);
    read_and_wait();
    OK(pthread_join(thread, NULL));
}

static void *write_then_release(void *context) {
    write_and_wait();
    skew_record_release(&written);
    written = true;
    return context;
}

SCENARIO(thread_atomic) {
    pthread_t thread = start(write_then_release, fixed);
    await_written();
    if (fixed)
        skew_record_acquire(&written);
    read_and_wait();
    OK(pthread_join(thread, NULL));
}

#ifdef _OPENMP
int omp_get_thread_num(void);

SCENARIO(openmp) {
    x = new_buffer("x");

#pragma omp parallel num_threads(2)
    {
        bool is_writer = omp_get_thread_num() == 1;
        if (is_writer)
            write_only(NULL);
        await_written();
        if (fixed) {
#pragma omp barrier
        }
        if (!is_writer)
            read_and_wait();
    }
    write_and_wait();
}
#endif

static void *event;

// Joining this thread orders nothing, since it is declared.
static void *be_rank_1(void *context) {
    skew_record_thread(1, NULL);
    OK(cudaSetDevice(1));
    if (is_fixed)
        skew_record_await("recorded", 0);
    skew_record_from(0);
    OK(cudaStreamWaitEvent(NULL, event, 0));
    reads(NULL, x);
    OK(cudaDeviceSynchronize());
    skew_record_barrier("end", (int[]){1, 0}, 2);
    return context;
}

SCENARIO(declared_ranks) {
    skew_record_thread(0, "driver");
    event = new_event();
    x = new_buffer("x");
    is_fixed = fixed;
    writes(NULL, x);
    OK(cudaEventRecord(event, NULL));
    skew_record_notify("recorded", 1);
    OK(pthread_join(start(be_rank_1, fixed), NULL));
    skew_record_barrier("end", NULL, 0);
    writes(NULL, x);
}

void skew_python_start(void);
static atomic_int skipped_seconds;

// The device reads this clock, so a scenario can let a minute pass at once.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) int clock_gettime(clockid_t clock, struct timespec *now) {
    int status = (int)syscall(SYS_clock_gettime, clock, now);
    now->tv_sec += skipped_seconds;
    return status;
}

static void *watch_event(void *context) {
    MUST(cudaEventQuery(event) == NOT_READY);
    skipped_seconds = 60;
    OK(cudaEventQuery(event));
    skipped_seconds = 0;
    return context;
}

static void *wait_for_device(void *context) {
    OK(cudaDeviceSynchronize());
    return context;
}

// Nothing shows which of Python's threads follows it, so the trace says what it takes for granted.
SCENARIO(unknown_thread_waits) {
    skew_python_start();
    writes(new_stream(), x = new_buffer("x"));
    OK(pthread_join(start(wait_for_device, fixed), NULL));
    reads(new_stream(), x);
}

// A thread that Python does not know, such as NCCL's watchdog, is told at last that the write is done.
SCENARIO(watchdog) {
    skew_python_start();
    void *writer = new_stream();
    writes(writer, x = new_buffer("x"));
    OK(cudaEventRecord(event = new_event(), writer));
    OK(pthread_join(start(watch_event, fixed), NULL));
    while (fixed && cudaEventQuery(event) == NOT_READY)
        sched_yield();
    reads(new_stream(), x);
}
