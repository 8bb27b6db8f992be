// Receives XLA's NVTX ranges, and looks up in the dump what they name.
#include "../xla/reader.h"
#include "modules.h"
#include "trace_threads.h"
#include "xla.h"

enum { MOST_NESTED_RANGES = 64, POINTER_BYTES = 8 };

typedef struct {
    bool in_program;
    XlaProgram *program; // NULL if its dump cannot be read
    const XlaInstruction *thunk;
} Context;

static struct {
    char *folder;
    const XlaReader *reader;
    Map programs; // by their number plus 1, to a Context
    Map visits;   // by a loop or a branch, how often each GPU has asked for its path
} xla;

static _Thread_local struct {
    Context ranges[MOST_NESTED_RANGES];
    size_t depth;
    size_t next_position; // in the schedule, after the latest kernel that was told by its name
} self;

static Context context(void) {
    return self.depth ? self.ranges[MIN(self.depth, MOST_NESTED_RANGES) - 1] : (Context){0};
}

bool xla_is_started(void) {
    return xla.reader;
}

bool xla_in_program(void) {
    return context().in_program;
}

API void skew_python_start_xla(const char *folder) {
    LOCKED;
    xla.reader = load_module(XLA_READER_FILE, XLA_READER_SYMBOL);
    xla.folder = duplicate_string(folder);
    trace_threads_hand_over(trace_thread_current());
}

static Context enter_program(uint64_t number) {
    Context *known = map_get(&xla.programs, (void *)(uintptr_t)(number + 1));
    if (!known) {
        const char *error = NULL;
        known = duplicate(&(Context){true, xla.reader->open(xla.folder, number, &error), NULL}, sizeof *known);
        map_put(&xla.programs, (void *)(uintptr_t)(number + 1), known);
        session_assume("XLA compiles with autotuning off, and without its own all-reduce, so it may choose other "
                       "kernels than on a real GPU.");
        if (error)
            session_gap("XLA runs a program whose dump cannot be read: %s", error);
    }
    xla_follow_host();
    self.next_position = 0;
    return *known;
}

// A title is such as `XlaModule:#hlo_module=jit_step,program_id=4#` or `Thunk:#name=dot_general,hlo_op=fusion.1#`.
static int push_range(const char *title) {
    LOCKED;
    Context inner = context();
    const char *number = strstr(title, "program_id="), *op = strstr(title, "hlo_op=");
    if (xla.reader && number && strncmp(title, "XlaModule:", strlen("XlaModule:")) == 0) {
        inner = enter_program(strtoull(number + strlen("program_id="), NULL, 10));
    } else if (inner.program && op) {
        TEXT name = {0};
        op += strlen("hlo_op=");
        text_add(&name, "%.*s", (int)strcspn(op, ",#"), op);
        inner.thunk = xla.reader->find(inner.program, name.bytes);
    }
    if (self.depth < MOST_NESTED_RANGES)
        self.ranges[self.depth] = inner;
    return (int)self.depth++;
}

void xla_label(const char **name, const char **at) {
    const XlaInstruction *thunk = context().thunk;
    if (thunk && !*at) {
        *name = thunk->name;
        *at = thunk->at;
    }
}

// Which of an instruction's arguments a launch is given.
typedef enum { ALL, NO_REPEATS, RESULTS, NO_EMPTY } Convention;

static bool is_passed(const XlaArgument *argument, Convention convention) {
    return convention == NO_REPEATS ? !argument->repeats
           : convention == RESULTS  ? argument->written
           : convention == NO_EMPTY ? argument->bytes > 0
                                    : true;
}

// The pointer of each argument, or 0 for one that is not used. False unless they lie as the buffer assignment says, in
// memory that CUDA knows.
static bool find_pointers(const XlaInstruction *instruction, void *const *given, size_t count, Convention convention,
                          uintptr_t *pointers) {
    size_t next = 0;
    for (size_t i = 0; i < instruction->count; i++) {
        const XlaArgument *argument = &instruction->arguments[i];
        bool passed = is_passed(argument, convention) && !(argument->is_workspace && next == count);
        if (passed && next == count)
            return false;
        pointers[i] = passed ? (uintptr_t)given[next++] : 0;
        for (size_t k = 0; k < i && (passed || argument->repeats); k++) {
            const XlaArgument *other = &instruction->arguments[k];
            uintptr_t expected = pointers[k] - other->offset + argument->offset;
            if (other->allocation != argument->allocation || !argument->bytes || !other->bytes || !pointers[k])
                continue;
            if (passed && pointers[i] != expected)
                return false;
            pointers[i] = expected;
        }
        const Allocation *allocation = memory_find((const void *)pointers[i]);
        if (passed && argument->bytes &&
            !(allocation && range_fits((Range){pointers[i], .bytes = argument->bytes}, allocation)))
            return false;
    }
    // Triton's kernels end with pointers to scratch memory, which XLA leaves null.
    while (next < count && !given[next])
        next++;
    return next == count;
}

static bool write_instruction(const XlaInstruction *instruction, void *const *given, size_t count,
                              Convention convention, Stream *stream) {
    uintptr_t *pointers = allocate(instruction->count * sizeof *pointers);
    bool found = find_pointers(instruction, given, count, convention, pointers);
    if (found) {
        Accesses accesses = {0};
        for (size_t i = 0; i < instruction->count; i++) {
            const XlaArgument *argument = &instruction->arguments[i];
            if (pointers[i])
                accesses_add(&accesses, argument->written ? SKEW_WRITE : SKEW_READ,
                             (Range){pointers[i], .bytes = argument->bytes, .name = argument->name});
        }
        TEXT fields = {0};
        text_add(&fields, "%s", instruction->work);
        accesses_finish(&accesses, &fields);
        call_label(instruction->name, instruction->at, NULL);
        stream_call(stream, "kernel", NULL, &fields);
    }
    free(pointers);
    return found;
}

static bool write_launch(const XlaInstruction *instruction, void *const *given, size_t count, Stream *stream) {
    return write_instruction(instruction, given, count, ALL, stream) ||
           write_instruction(instruction, given, count, instruction->kind == XLA_SORT ? RESULTS : NO_REPEATS, stream);
}

// XLA compiles one kernel for instructions that are alike, and names it after one of them. All give the same accesses,
// so the choice matters only for names: it is the next in the schedule whose buffers lie as the launch's do.
static bool write_one_alike(XlaProgram *program, const XlaInstruction *named, void *const *given, size_t count,
                            Stream *stream) {
    size_t alike_count = 0, first = 0;
    const XlaInstruction *const *alike = xla.reader->alike(program, named, &alike_count);
    while (first < alike_count && alike[first]->position < self.next_position)
        first++;
    for (size_t i = 0; i < alike_count; i++) {
        const XlaInstruction *instruction = alike[(first + i) % alike_count];
        if (write_launch(instruction, given, count, stream)) {
            self.next_position = instruction->position + 1;
            return true;
        }
    }
    return false;
}

// Inside a graph that XLA builds, the thunk is the whole graph, and only its own name tells a kernel.
bool xla_write_kernel(const Launch *launch, Stream *stream) {
    Context here = context();
    const Function *function = function_find(launch->function);
    if (!here.program || !launch->arguments)
        return false;
    const XlaInstruction *instruction =
        here.thunk && here.thunk->count ? here.thunk : xla.reader->find(here.program, function->name);
    KernelLayout layout = analyser()->kernel_layout(function_kernel(function));
    if (!instruction || !instruction->count || instruction->kind == XLA_LIBRARY || !layout.known)
        return false;
    void **given = allocate(layout.count * sizeof *given);
    size_t count = 0;
    for (uint32_t i = 0; i < layout.count; i++)
        if (layout.parameters[i].bytes == POINTER_BYTES)
            memcpy(&given[count++], launch->arguments[i], POINTER_BYTES);
    bool found = (instruction == here.thunk && write_launch(instruction, given, count, stream)) ||
                 write_one_alike(here.program, instruction, given, count, stream);
    free(given);
    return found;
}

bool xla_write_library_call(void *const *pointers, size_t count, Stream *stream) {
    const XlaInstruction *thunk = context().thunk;
    if (!thunk || !thunk->count)
        return false;
    const XlaArgument *last = &thunk->arguments[thunk->count - 1];
    size_t tensors = 0, kept = 0;
    for (size_t i = 0; i < thunk->count; i++)
        tensors += thunk->arguments[i].bytes && !thunk->arguments[i].is_workspace;
    void **given = allocate((tensors + 1) * sizeof *given), **workspace = &given[tensors];
    for (size_t i = 0; i < count; i++) {
        if (pointers[i] && kept < tensors)
            given[kept++] = pointers[i];
        else if (pointers[i] && (!*workspace || pointers[i] < *workspace))
            *workspace = pointers[i];
    }
    kept += kept == tensors && last->is_workspace && *workspace;
    bool found = write_instruction(thunk, given, kept, NO_EMPTY, stream);
    free(given);
    return found;
}

const char *xla_convolution_letters(void) {
    return context().thunk ? context().thunk->letters : "";
}

// Every GPU takes the same path, since their collectives must match.
void xla_choose_path(void *value, size_t bytes, int gpu) {
    const XlaInstruction *thunk = context().thunk;
    if (!thunk || (thunk->kind != XLA_LOOP && thunk->kind != XLA_BRANCH) || bytes > sizeof(uint32_t))
        return;
    uint64_t *visits = map_get(&xla.visits, thunk);
    if (!visits)
        map_put(&xla.visits, thunk, visits = allocate((size_t)gpu_count() * sizeof *visits));
    uint64_t turn = (thunk->first_path + visits[gpu]++) % thunk->paths;
    uint32_t chosen = thunk->kind == XLA_LOOP ? turn + 1 < thunk->paths : (uint32_t)turn;
    memcpy(value, &chosen, bytes);
    if (thunk->assumption)
        session_assume(thunk->assumption);
    if (thunk->gap && (visits[gpu] == 1 || visits[gpu] == thunk->paths)) // until each branch has had its turn
        session_gap_for_now(thunk->gap, visits[gpu] == 1);
}

// nvtxEventAttributes_t.
typedef struct {
    uint32_t header[6];
    uint64_t payload;
    enum { MESSAGE_ASCII = 1, MESSAGE_REGISTERED = 3 } message_type;
    const char *message;
} RangeAttributes;

static int push(UNUSED const void *domain, const RangeAttributes *range) {
    bool readable = range->message_type == MESSAGE_ASCII || range->message_type == MESSAGE_REGISTERED;
    return push_range(readable && range->message ? range->message : "");
}

static int pop(UNUSED const void *domain) {
    return self.depth ? (int)--self.depth : -1;
}

// A registered string's handle, and a domain's, is a copy of its text.
static const char *register_string(UNUSED const void *domain, const char *text) {
    return duplicate_string(text);
}

typedef void (*NvtxFunction)(void);

typedef struct {
    size_t bytes;
    int (*get_functions)(int module, NvtxFunction ***table, unsigned *count);
} NvtxCallbacks;

// NVTX calls this in the library that NVTX_INJECTION64_PATH names. What it leaves unset does nothing.
API int InitializeInjectionNvtx2(const void *(*get_table)(uint32_t id)) {
    enum { CALLBACKS = 1, DOMAIN_MODULE = 5, PUSH = 4, POP = 5, REGISTER_STRING = 10, CREATE_DOMAIN = 12 };
    const NvtxCallbacks *callbacks = get_table(CALLBACKS);
    NvtxFunction **table = NULL;
    unsigned count = 0;
    if (!callbacks || !callbacks->get_functions(DOMAIN_MODULE, &table, &count) || count <= CREATE_DOMAIN)
        return 0;
    *table[PUSH] = (NvtxFunction)push;
    *table[POP] = (NvtxFunction)pop;
    *table[REGISTER_STRING] = (NvtxFunction)register_string;
    *table[CREATE_DOMAIN] = (NvtxFunction)duplicate_string;
    return 1;
}
