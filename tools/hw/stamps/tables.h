// What the backend's kernels read and write. This header is C, for the host, and CUDA, for the device.
//
// A buffer is stamped at its probes: words that lie `pitch` bytes apart. Every region is a whole number of pitches, so
// a real copy or collective carries probes to probes. Places are counted in probes.
#pragma once

#include <stdint.h>

#ifdef __CUDACC__
#define SHARED static __device__ __forceinline__
#else
#define SHARED static inline
#endif

#define NO_INDEX UINT32_MAX

enum { THREADS_PER_BLOCK = 256 };

// A word of data. It says who wrote it, and whether that write had ended.
typedef uint32_t Stamp;
typedef enum {
    STAMP_DONE,
    STAMP_WRITING,
    STAMP_SPOILED, // another write came between the op's start and end
    STAMP_FIRST,   // a buffer's first contents
    STAMP_STATES
} StampState;

// While a delay lengthens a real copy or collective, what it wrote is xor'd with this.
#define STAMP_MASK 0xA5C3965AU

// `number` is an execution's, or for STAMP_FIRST a buffer's. The mixing (MurmurHash3's finaliser) is one to one, and
// keeps sums of stamps from being stamps.
SHARED Stamp stamp_of(uint32_t number, StampState state) {
    uint32_t word = (number + 1) * STAMP_STATES + state;
    word = (word ^ word >> 16) * 0x85EBCA6BU;
    word = (word ^ word >> 13) * 0xC2B2AE35U;
    return word ^ word >> 16;
}

typedef struct {
    uint64_t address; // 0 if its AllocationState has it
    uint64_t pitch;
} BufferAddress;

// Of a buffer that is allocated or freed during the run.
typedef enum { LIFE_UNBORN, LIFE_ALIVE, LIFE_DEAD } LifeState;
typedef struct {
    uint64_t address, state;
} AllocationState;

typedef enum { TOUCH_READ, TOUCH_WRITE, TOUCH_ATOMIC, TOUCH_EARLY_READ } TouchMode;

// One region of one op. Where `stride` is not 0, it is the first `row` of every `stride` from `begin` to `end`.
typedef struct {
    uint64_t begin, end, row, stride;
    uint32_t buffer;
    uint8_t mode;
    uint8_t hidden;   // only the real call touches it
    uint8_t in_place; // a read of what the same real call writes
    uint8_t guessed;  // only its first byte is certain
} Touch;

// Probes that hold the same, from the end of the run before.
typedef struct {
    uint64_t end;
    Stamp stamp;
    uint32_t known;
} StampRun;

// What one read should see: runs that cover it, or none.
typedef struct {
    uint32_t first_run, run_count;
} ExpectedRead;

// What went wrong with one access. Zeroed, nothing did.
typedef struct {
    uint64_t stamps; // the one seen, and below it the one expected; written at once, since threads race to note theirs
    uint32_t unborn, dead;
} Fault;

typedef enum {
    JOB_WORK,    // a trace's kernel, or its work on the host
    JOB_BEFORE,  // notes the time before a real call, and checks what that will read
    JOB_AFTER,   // the same, after it
    JOB_BIRTH,   // gives a buffer its first contents
    JOB_DEATH,   // says that a buffer is freed
    JOB_AWAIT,   // waits for a word to be set
    JOB_RELEASE, // sets it
    JOB_RING,    // one GPU's part in a collective, or in a group
} JobKind;

// One launch of the kernel. In a graph it runs once for each launch of that, and counts its own turns.
typedef struct {
    uint32_t kind, number, blocks;
    uint32_t first, count; // its touches, or for a ring its ring channels
    uint32_t first_turn, turn_count;
    uint32_t is_dependent; // it may begin while the stream's previous kernel runs
} Job;

// One time that a job runs.
typedef struct {
    uint64_t before_ns, after_ns; // a witness's delays, to be stretched
    uint64_t hold_ns;
    uint32_t execution;
    uint32_t first_expected_read; // there is one, and a Fault, for each of the job's touches
    uint32_t word;
} Turn;

// When a turn started and ended, on the clock of whoever ran it; 0 until then.
typedef struct {
    uint64_t start, end;
} Times;

typedef struct {
    uint32_t blocks_done, turns_done;
} JobProgress;

// Data passes from one rank to another through a FIFO for each channel, as in NCCL.
enum { FIFO_SLOTS = 4, SLOT_WORDS = 1 << 14 };
typedef struct {
    uint64_t pushed, apart[15], popped, aside[15];
    uint32_t slots[FIFO_SLOTS][SLOT_WORDS];
} Fifo;

// Adds what comes `in` to what `src` holds, and puts the sum in `dst` and `out`. Each may be NO_INDEX.
typedef struct {
    uint32_t in, out, src, dst;
    uint64_t src_word, dst_word, words;
} RingStep;

// One op: for each slot's worth of data, all its legs in turn.
typedef struct {
    uint32_t first_leg, leg_count;
    uint64_t chunks;
} Task;

// Tasks that share FIFOs, and so go one after another. A ring channel has a block for each channel.
typedef struct {
    uint32_t first_task, task_count;
} RingChannel;

typedef struct {
    // Each device has a copy of these.
    const BufferAddress *stores;
    const Touch *touches;
    const Turn *turns;
    const ExpectedRead *expected_reads;
    const StampRun *runs;
    const RingChannel *ring_channels;
    const Task *tasks;
    const RingStep *legs;
    Fifo *const *fifos;
    JobProgress *tallies;
    // These are in pinned memory, where the host can read them even if the devices hang.
    volatile AllocationState *lives;
    volatile Fault *faults;
    volatile Times *times;
    volatile uint64_t *words;
    uint32_t stretch, channels;
} Tables;
