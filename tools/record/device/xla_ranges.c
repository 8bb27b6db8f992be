// Receives XLA's NVTX ranges, and looks up in the dump what they name.
#include "../xla/reader.h"
#include "modules.h"
#include "trace_threads.h"
#include "xla.h"

#include <dlfcn.h>
#include <stdio.h>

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
} xla;

static _Thread_local struct {
    Context ranges[MOST_NESTED_RANGES];
    size_t depth;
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
    Dl_info own = {0};
    const char *slash = dladdr((const void *)xla_is_started, &own) ? strrchr(own.dli_fname, '/') : NULL;
    TEXT path = {0};
    text_add(&path, "%.*s" XLA_READER_FILE, slash ? (int)(slash + 1 - own.dli_fname) : 0, own.dli_fname);
    void *library = dlopen(path.bytes, RTLD_NOW | RTLD_LOCAL);
    xla.reader = library ? dlsym(library, XLA_READER_SYMBOL) : NULL;
    if (!xla.reader) {
        fprintf(stderr, "skew: the virtual device cannot read XLA's dumps: %s\n", dlerror());
        abort();
    }
    xla.folder = duplicate_string(folder);
    trace_threads_hand_over(trace_thread_current());
}

static Context enter_program(uint64_t number) {
    Context *known = map_get(&xla.programs, (void *)(uintptr_t)(number + 1));
    if (!known) {
        const char *error = NULL;
        known = duplicate(&(Context){true, xla.reader->open(xla.folder, number, &error), NULL}, sizeof *known);
        map_put(&xla.programs, (void *)(uintptr_t)(number + 1), known);
        session_assume("XLA compiles with autotuning off, so it may choose other kernels than on a real GPU.");
        if (error)
            session_gap("XLA runs a program whose dump cannot be read: %s", error);
        else if (xla.reader->data_dependent(known->program))
            session_gap("kernels do not run, so the path through XLA's `%s`, which depends on data, may not be the "
                        "real one",
                        xla.reader->data_dependent(known->program));
    }
    xla_follow_host();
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

// The pointer of each argument. False unless they lie as the buffer assignment says, in memory that CUDA knows.
static bool find_pointers(const XlaInstruction *instruction, const Launch *launch, KernelLayout layout,
                          bool without_repeats, uintptr_t *pointers) {
    uint32_t next = 0;
    for (size_t i = 0; i < instruction->count; i++) {
        const XlaArgument *argument = &instruction->arguments[i];
        bool passed = !without_repeats || !argument->repeats;
        if (passed && (next == layout.count || layout.parameters[next].bytes != POINTER_BYTES))
            return false;
        if (passed)
            memcpy(&pointers[i], launch->arguments[next++], POINTER_BYTES);
        for (size_t k = 0; k < i; k++) {
            const XlaArgument *other = &instruction->arguments[k];
            uintptr_t expected = pointers[k] - other->offset + argument->offset;
            if (other->allocation != argument->allocation || !argument->bytes || !other->bytes)
                continue;
            if (passed && pointers[i] != expected)
                return false;
            pointers[i] = expected;
        }
        const Allocation *allocation = memory_find((const void *)pointers[i]);
        if (argument->bytes && !(allocation && range_fits((Range){pointers[i], .bytes = argument->bytes}, allocation)))
            return false;
    }
    // Triton's kernels end with pointers to scratch memory, which XLA leaves null.
    for (; next < layout.count; next++)
        if (layout.parameters[next].bytes != POINTER_BYTES || *(void *const *)launch->arguments[next])
            return false;
    return true;
}

// Inside a graph that XLA builds, the thunk is the whole graph, and only its own name tells a kernel.
bool xla_write_kernel(const Launch *launch, Stream *stream) {
    Context here = context();
    const Function *function = function_find(launch->function);
    if (!here.program || !launch->arguments)
        return false;
    const XlaInstruction *instruction =
        here.thunk && here.thunk->count ? here.thunk : xla.reader->find(here.program, function->name);
    if (!instruction || !instruction->count)
        return false;
    KernelLayout layout = analyser()->kernel_layout(function_kernel(function));
    uintptr_t *pointers = allocate(instruction->count * sizeof *pointers);
    bool found = layout.known && (find_pointers(instruction, launch, layout, false, pointers) ||
                                  find_pointers(instruction, launch, layout, true, pointers));
    if (found) {
        Accesses accesses = {0};
        for (size_t i = 0; i < instruction->count; i++) {
            const XlaArgument *argument = &instruction->arguments[i];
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
