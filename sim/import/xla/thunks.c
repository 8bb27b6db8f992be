#include "sim/import/xla/thunks.h"

#include "sim/base/hash.h"
#include "sim/base/input.h"
#include "sim/import/xla/kernel.h"
#include "sim/import/xla/scan.h"

// A thunk that XLA calls free of conflicts is compared with this many of its neighbours.
enum { NEIGHBOURS = 64 };

typedef struct {
    const char *kind, *kernel; // `kernel` is NULL unless it is one. `kind` is NULL for a label such as `body:`
    uint32_t line, indent;
    bool has_conflicts;  // the line gives the next two
    uint64_t prev, next; // distances in its own sequence, or 0 for no conflict
} Thunk;

typedef struct {
    const Lowering *lowering;
    const char *path;
    GArray *thunks; // Thunk, as the file lists them
    GStringChunk *strings;
    GHashTable *kernel_uses; // a kernel's name to the number of thunks that launch it
} Check;

static const Thunk *thunk_at(const Check *check, guint index) {
    return &g_array_index(check->thunks, Thunk, index);
}

// prev=010 (2)
static uint64_t distance_after(const char *line, const char *key) {
    const char *at = strstr(line, key);
    at = at ? strchr(at, '(') : NULL;
    return at ? scan_number_or(at + 1, 0) : 0;
}

// 002: kCustomKernel [prev=001 (1) | next=003 (1)] fusion_21 grid: ...
static void read_thunk(const Check *check, const char *line, uint32_t number) {
    const char *at = scan_blanks(line);
    Thunk thunk = {.line = number, .indent = (uint32_t)(at - line)};
    uint64_t id = 0;
    if (scan_number(&at, &id))
        scan_word(&at, ":");
    g_autofree char *word = scan_name(&at);
    if (!word)
        return;
    if (word[0] == 'k' && g_ascii_isupper(word[1]))
        thunk.kind = g_string_chunk_insert_const(check->strings, word + 1);
    else if (*at != ':')
        return;
    const char *end = scan_word(&at, "[") ? strchr(at, ']') : NULL;
    if (end) {
        g_autofree char *conflicts = g_strndup(at, (size_t)(end++ - at));
        thunk.prev = distance_after(conflicts, "prev=");
        thunk.next = distance_after(conflicts, "next=");
        thunk.has_conflicts = (thunk.prev || strstr(conflicts, "source")) && (thunk.next || strstr(conflicts, "sink"));
    }
    const char *named = end ? strstr(end, "kernel = ") : NULL;
    end = named ? named + strlen("kernel = ") : end;
    g_autofree char *kernel = thunk.kind && g_str_has_suffix(thunk.kind, "Kernel") ? scan_name(&end) : NULL;
    if (kernel) {
        char *name = g_string_chunk_insert_const(check->strings, kernel);
        guint uses = GPOINTER_TO_UINT(g_hash_table_lookup(check->kernel_uses, name));
        g_hash_table_insert(check->kernel_uses, name, GUINT_TO_POINTER(uses + 1));
        thunk.kernel = name;
    }
    g_array_append_val(check->thunks, thunk);
}

static bool read_thunks(const Check *check, GError **error) {
    g_autoptr(Input) input = input_open(check->path, error);
    char *line = NULL;
    while (input && input_next(input, &line, error)) {
        if (!line)
            return true;
        read_thunk(check, line, input_line(input));
    }
    return false;
}

static bool is_kind(const Thunk *thunk, const char *kind) {
    return !g_strcmp0(thunk->kind, kind);
}

static bool is_matmul_thunk(const Thunk *thunk) {
    return is_kind(thunk, "Gemm") || is_kind(thunk, "CublasLtMatmul");
}

static bool is_cublas_call(const HloInstruction *instruction) {
    const char *target = hlo_is(instruction, "custom-call") ? hlo_attribute(instruction, "custom_call_target") : NULL;
    return scan_word(&target, "\"__cublas$gemm") || scan_word(&target, "\"__cublas$lt$");
}

static uint64_t count_cublas_calls(const HloComputation *computation) {
    uint64_t count = 0;
    for (guint i = 0; i < computation->instructions->len; i++) {
        const HloInstruction *instruction = computation->instructions->pdata[i];
        count += is_cublas_call(instruction);
        for (guint k = 0; k < instruction->callees->len; k++)
            count += count_cublas_calls(hlo_callee(instruction, k));
    }
    return count;
}

// Some versions print a thunk that wraps others without them, and then nothing can be counted.
static void check_matmul_count(const Check *check) {
    uint64_t listed = 0, expected = count_cublas_calls(check->lowering->module->entry);
    bool hides = false;
    for (guint i = 0; i < check->thunks->len; i++) {
        const Thunk *thunk = thunk_at(check, i);
        bool shows_inside = i + 1 < check->thunks->len && thunk_at(check, i + 1)->indent > thunk->indent;
        bool wraps = is_kind(thunk, "CommandBuffer") || is_kind(thunk, "While") || is_kind(thunk, "Conditional") ||
                     is_kind(thunk, "Sequential") || is_kind(thunk, "AddressComputation") ||
                     (thunk->kind && g_str_has_prefix(thunk->kind, "DynamicSlice"));
        listed += is_matmul_thunk(thunk);
        hides |= wraps && !shows_inside;
    }
    if (listed != expected && !hides)
        fail_at(&check->lowering->output->error, check->path, 1,
                "this lists %" G_GUINT64_FORMAT " calls of cuBLAS, and the module has %" G_GUINT64_FORMAT
                "; it is cut short or from another compilation, so dump the program again into an empty folder",
                listed, expected);
}

// Equal fusions share one kernel, which has the name of one of them.
static bool could_launch(const Check *check, const Thunk *thunk, const HloInstruction *instruction) {
    if (is_matmul_thunk(thunk) != is_cublas_call(instruction) ||
        is_kind(thunk, "While") != hlo_is(instruction, "while") ||
        is_kind(thunk, "Conditional") != hlo_is(instruction, "conditional") ||
        g_str_has_suffix(thunk->kind, "Done") != g_str_has_suffix(instruction->opcode, "-done"))
        return false;
    g_autofree char *name = g_strdelimit(g_strdup(instruction->name), ".-", '_');
    return !thunk->kernel || g_str_has_prefix(thunk->kernel, name) ||
           GPOINTER_TO_UINT(g_hash_table_lookup(check->kernel_uses, thunk->kernel)) > 1;
}

static bool any_overlap(const GArray *first, const GArray *second) {
    for (guint i = 0; i < first->len; i++) {
        const BufferSlice *a = launch_access(first, i)->slice;
        for (guint k = 0; k < second->len; k++) {
            const BufferSlice *b = launch_access(second, k)->slice;
            if (a->allocation == b->allocation && a->offset < b->offset + b->bytes && b->offset < a->offset + a->bytes)
                return true;
        }
    }
    return false;
}

// A thunk with its instruction. The launch is filled in for the kinds whose buffers XLA lists in full.
typedef struct {
    guint index; // among all the thunks
    const HloInstruction *instruction;
    Launch launch;
} Pair;

static void clear_pair(void *data) {
    launch_clear(&((Pair *)data)->launch);
}

static void compare(const Check *check, const Pair *early, const Pair *late, uint64_t distance) {
    const Thunk *first = thunk_at(check, early->index), *second = thunk_at(check, late->index);
    bool stated = first->next == distance || second->prev == distance;
    bool denied = !first->next || first->next > distance || !second->prev || second->prev > distance;
    const Launch *a = &early->launch, *b = &late->launch;
    if (!a->op || !b->op || stated == denied)
        return;
    bool conflict =
        any_overlap(a->outputs, b->inputs) || any_overlap(a->outputs, b->outputs) || any_overlap(a->inputs, b->outputs);
    if (conflict != stated)
        lowering_fail(check->lowering, late->instruction,
                      "skew finds %s conflict between the buffers of `%.80s` and `%.80s`, and %s:%u says otherwise; "
                      "dump the program again into an empty folder, and if this stays, skew cannot read this XLA",
                      conflict ? "a" : "no", early->instruction->name, late->instruction->name, check->path,
                      second->line);
}

static void compare_all(const Check *check, GArray *pairs) {
    Pair *all = (Pair *)pairs->data;
    for (guint i = 0; i < pairs->len; i++) {
        const Thunk *thunk = thunk_at(check, all[i].index);
        const HloInstruction *instruction = all[i].instruction;
        bool listed = is_matmul_thunk(thunk) || (thunk->kernel && hlo_fused(instruction)) ||
                      (is_kind(thunk, "Copy") && hlo_is(instruction, "copy"));
        if (listed && thunk->has_conflicts && !hlo_is_start(instruction))
            launch_init(&all[i].launch, check->lowering, instruction, instruction);
    }
    for (guint i = 0; i < pairs->len && !check->lowering->output->error; i++) {
        const Thunk *thunk = thunk_at(check, all[i].index);
        for (guint distance = 1; distance <= MIN(i, NEIGHBOURS); distance++)
            compare(check, &all[i - distance], &all[i], distance);
        if (thunk->prev > NEIGHBOURS && thunk->prev <= i)
            compare(check, &all[i - thunk->prev], &all[i], thunk->prev);
    }
}

// Pairs the sequence that begins at thunk `first` with the instructions that launch something. False if they do not
// line up one to one, as where a sort takes several kernels.
static bool line_up(const Check *check, guint first, const HloComputation *computation, GArray *pairs) {
    uint32_t indent = thunk_at(check, first)->indent;
    guint next = first;
    for (guint i = 0; i < computation->instructions->len; i++) {
        const HloInstruction *instruction = computation->instructions->pdata[i];
        if (hlo_is_free(instruction) || kernel_is_idle(instruction))
            continue;
        const Thunk *thunk = next < check->thunks->len ? thunk_at(check, next) : NULL;
        bool in_sequence = thunk && thunk->kind && thunk->indent == indent;
        if (!in_sequence || !could_launch(check, thunk, instruction)) {
            if (g_str_has_suffix(instruction->opcode, "-done")) // a synchronous collective has no thunk to end it
                continue;
            return false;
        }
        g_array_append_val(pairs, ((Pair){.index = next, .instruction = instruction}));
        bool has_labels = hlo_is(instruction, "while") || hlo_is(instruction, "conditional");
        // The label `condition:` is printed without indentation.
        for (next++; next < check->thunks->len; next++)
            if (thunk_at(check, next)->indent <= indent &&
                (thunk_at(check, next)->kind || !has_labels ||
                 next != g_array_index(pairs, Pair, pairs->len - 1).index + 1))
                break;
    }
    return next == check->thunks->len || !thunk_at(check, next)->kind || thunk_at(check, next)->indent < indent;
}

static bool check_sequence(const Check *check, guint first, const HloComputation *computation);

// A loop's or a conditional's sequences follow it in the order of its computations, each under a label.
static bool check_inside(const Check *check, const Pair *pair) {
    uint32_t indent = thunk_at(check, pair->index)->indent, inner = 0;
    guint callee = 0;
    bool all = true;
    for (guint i = pair->index + 1; i + 1 < check->thunks->len && callee < pair->instruction->callees->len; i++) {
        const Thunk *label = thunk_at(check, i), *thunk = thunk_at(check, i + 1);
        if (label->kind && label->indent <= indent)
            break;
        bool is_own = !label->kind && (i == pair->index + 1 || (label->indent > indent && label->indent < inner));
        if (!is_own)
            continue;
        inner = thunk->kind ? thunk->indent : thunk->indent + 1;
        const HloComputation *computation = hlo_callee(pair->instruction, callee++);
        if (thunk->kind && thunk->indent > indent)
            all &= check_sequence(check, i + 1, computation);
    }
    return all;
}

// False if some sequence could not be lined up.
static bool check_sequence(const Check *check, guint first, const HloComputation *computation) {
    g_autoptr(GArray) pairs = g_array_new(false, false, sizeof(Pair));
    g_array_set_clear_func(pairs, clear_pair);
    if (!line_up(check, first, computation, pairs))
        return false;
    compare_all(check, pairs);
    bool all = true;
    for (guint i = 0; i < pairs->len; i++) {
        const Pair *pair = &g_array_index(pairs, Pair, i);
        if (hlo_is(pair->instruction, "while") || hlo_is(pair->instruction, "conditional"))
            all &= check_inside(check, pair);
    }
    return all;
}

void thunks_check(const Lowering *lowering, const char *path) {
    g_autoptr(GArray) thunks = g_array_new(false, false, sizeof(Thunk));
    g_autoptr(GStringChunk) strings = g_string_chunk_new(1024);
    g_autoptr(GHashTable) kernel_uses = g_hash_table_new(name_hash, g_str_equal);
    Check check = {lowering, path, thunks, strings, kernel_uses};
    if (lowering->output->error || !read_thunks(&check, &lowering->output->error))
        return;
    check_matmul_count(&check);
    if (thunks->len && thunk_at(&check, 0)->has_conflicts && !check_sequence(&check, 0, lowering->module->entry))
        output_assume(lowering->output,
                      "where thunks and instructions do not pair up one to one, accesses are not compared with them",
                      NULL);
}
