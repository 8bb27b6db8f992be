#include "sim/import/xla/schedule.h"

#include "sim/base/hash.h"
#include "sim/base/text.h"
#include "sim/import/xla/collective.h"
#include "sim/import/xla/kernel.h"
#include "sim/import/xla/permute.h"
#include "sim/import/xla/scan.h"
#include "sim/trace/program.h"

#include <inttypes.h>

// Two iterations are the fewest in which one can race with the next. XLA deals asynchronous compute to four streams.
enum { ASSUMED_TRIPS = 2, COMPUTE_STREAMS = 4 };

typedef struct {
    Lowering lowering;
    GHashTable *events; // the names of those recorded so far
    uint32_t dealt;     // asynchronous computations that named no stream
    uint64_t runs;      // of the present instruction, by the loops around it
    bool in_group;      // inside one NCCL group, where starts do not fork
} Walk;

static void walk_computation(Walk *walk, const HloComputation *computation);

static bool is_true(const char *value) {
    return scan_word(&value, "true");
}

static bool is_control(const HloInstruction *instruction) {
    return hlo_is(instruction, "call") || hlo_is(instruction, "while") || hlo_is(instruction, "conditional");
}

static bool communicates(const HloInstruction *instruction) {
    return collective_within(instruction) || hlo_is(instruction, "collective-permute") || hlo_is_transfer(instruction);
}

// Whether a computation is communication and nothing else, as the groups of collectives that XLA forms are.
static bool only_communicates(const HloComputation *computation) {
    bool some = false;
    for (guint i = 0; i < computation->instructions->len; i++) {
        const HloInstruction *instruction = computation->instructions->pdata[i];
        if (hlo_is_free(instruction) || g_str_has_suffix(instruction->opcode, "-done"))
            continue;
        const HloComputation *inner =
            hlo_is(instruction, "call") || hlo_is(instruction, "async") ? hlo_callee(instruction, 0) : NULL;
        if (inner ? !only_communicates(inner) : !communicates(instruction))
            return false;
        some = true;
    }
    return some;
}

// The one instruction of an async-start's computation, if that takes the start's operands as they are, or NULL.
static const HloInstruction *wrapped_by(const HloInstruction *start) {
    const HloComputation *computation = hlo_callee(start, 0);
    const HloInstruction *root = computation->root;
    const char *thread = hlo_attribute(start, "async_execution_thread");
    if (scan_word(&thread, "\"host\"")) // its inside has no buffers on the GPU
        return is_control(root) ? start : root;
    if (is_control(root) || hlo_is_transfer(root) || hlo_is_free(root) || root->operands->len != start->operands->len ||
        computation->instructions->len != root->operands->len + 1)
        return NULL;
    for (guint i = 0; i < root->operands->len; i++)
        if (!hlo_is(hlo_operand(root, i), "parameter") || hlo_operand(root, i)->parameter != i)
            return NULL;
    return root;
}

// A communicating op that skew does not know must not pass as a kernel, nor may one hide in a fusion.
static const HloInstruction *find_unknown_communication(const HloInstruction *op, bool fused) {
    const HloComputation *inner = hlo_fused(op);
    const HloInstruction *found = NULL;
    for (guint i = 0; inner && !found && i < inner->instructions->len; i++)
        found = find_unknown_communication(inner->instructions->pdata[i], true);
    if (inner || collective_within(op) || (!fused && communicates(op)))
        return found;
    bool has_partners = hlo_attribute(op, "replica_groups") || hlo_attribute(op, "source_target_pairs");
    return has_partners || hlo_is_transfer(op) ? op : NULL;
}

static void lower_launch(const Lowering *lowering, const HloInstruction *op, const HloInstruction *site) {
    const HloInstruction *unknown = find_unknown_communication(op, false);
    if (unknown)
        lowering_fail(lowering, unknown,
                      "skew cannot import the %s`%.80s` that `%.80s` is; pick another module with --module",
                      unknown == op ? "" : "fused ", unknown->opcode, unknown->name);
    g_auto(Launch) launch = {0};
    launch_init(&launch, lowering, op, site);
    if (lowering->output->error)
        return;
    if (hlo_is(op, "infeed") || hlo_is(op, "outfeed") || is_true(hlo_attribute(op, "is_host_transfer"))) {
        output_assume(lowering->output, "the host serves infeeds, outfeeds and host transfers at once", site->name);
        kernel_lower_host_transfer(lowering, &launch);
    } else if (hlo_is_transfer(op)) {
        permute_lower_transfer(lowering, &launch);
    } else if (hlo_is(op, "collective-permute")) {
        permute_lower(lowering, &launch);
    } else if (collective_within(op)) {
        collective_lower(lowering, &launch);
    } else {
        kernel_lower(lowering, &launch);
    }
}

// To choose what to launch next, the host copies a value from the GPU and waits for it.
static void fetch_predicate(const Lowering *lowering, const HloInstruction *control, const HloInstruction *value) {
    g_auto(Launch) launch = {0};
    launch_init_bare(&launch, lowering, control, control);
    lowering_find(lowering, value, "", launch.inputs);
    kernel_lower_host_transfer(lowering, &launch);
}

static void walk_condition(Walk *walk, const HloInstruction *loop, bool counted) {
    walk_computation(walk, hlo_callee(loop, 0));
    if (!counted)
        fetch_predicate(&walk->lowering, loop, hlo_callee(loop, 0)->root);
}

uint64_t schedule_trips(const HloInstruction *loop) {
    const char *known = hlo_backend(loop, "known_trip_count");
    // JSON from protobuf may leave out a count of 0.
    const char *count = known && !g_str_has_prefix(known, "{}") ? scan_setting(known, "n") : NULL;
    return count ? scan_number_or(count, UINT64_MAX) : known ? 0 : ASSUMED_TRIPS;
}

static void walk_while(Walk *walk, const HloInstruction *loop) {
    Output *output = walk->lowering.output;
    bool known = hlo_backend(loop, "known_trip_count");
    uint64_t trips = schedule_trips(loop), outer = walk->runs;
    if (!known)
        output_assume(output, "a loop with no known trip count runs twice, on every GPU", loop->name);
    if (trips > MAX_UNROLLED_OPS / outer) {
        lowering_fail(&walk->lowering, loop,
                      "`%.80s` runs more than the limit of %s times; compile the program with fewer steps", loop->name,
                      text_count(MAX_UNROLLED_OPS).text);
        return;
    }
    walk->runs *= MAX(trips, 1);
    output_put(output, &(OpRecord){OP_REPEAT, loop->name, .count = (double)trips});
    walk_condition(walk, loop, known);
    walk_computation(walk, hlo_callee(loop, 1));
    output_put(output, &(OpRecord){.kind = OP_END});
    walk->runs = outer;
    walk_condition(walk, loop, known);
}

static void walk_control(Walk *walk, const HloInstruction *control) {
    if (hlo_is(control, "while")) {
        walk_while(walk, control);
        return;
    }
    if (hlo_is(control, "conditional")) {
        output_assume(walk->lowering.output,
                      "a conditional runs all its branches in turn, on every GPU, so its time is an upper bound",
                      control->name);
        fetch_predicate(&walk->lowering, control, hlo_operand(control, 0));
    }
    for (guint i = 0; i < control->callees->len; i++)
        walk_computation(walk, hlo_callee(control, i));
}

// The members of an NCCL group are unordered, so a mere sequence of collectives must not be taken for one.
static bool is_group(const HloInstruction *start) {
    const HloComputation *computation = hlo_callee(start, 0);
    bool marked = hlo_frontend(start, "_collectives_group") || hlo_frontend(computation->root, "_collectives_group");
    for (guint i = 0; i < computation->instructions->len; i++)
        marked = marked || hlo_is_transfer(computation->instructions->pdata[i]);
    return marked && only_communicates(computation);
}

static void walk_wrapper(Walk *walk, const HloInstruction *start) {
    const HloInstruction *op = wrapped_by(start);
    if (op) {
        lower_launch(&walk->lowering, op, start);
        return;
    }
    bool groups = !walk->in_group && is_group(start);
    if (groups) {
        lowering_put(&walk->lowering, (OpRecord){.kind = OP_GROUP_START});
        walk->in_group = true;
    }
    walk_computation(walk, hlo_callee(start, 0));
    if (groups) {
        lowering_put(&walk->lowering, (OpRecord){.kind = OP_GROUP_END});
        walk->in_group = false;
    }
}

// Does an instruction's work on the present stream.
static void perform(Walk *walk, const HloInstruction *instruction) {
    if (hlo_is(instruction, "async"))
        walk_wrapper(walk, instruction);
    else if (is_control(instruction))
        walk_control(walk, instruction);
    else
        lower_launch(&walk->lowering, instruction, instruction);
}

// The stream that an instruction forks, or NULL if it stays on the present one.
static char *forked_stream(Walk *walk, const HloInstruction *start) {
    if (!hlo_is_start(start) || walk->in_group || is_true(hlo_backend(start, "is_sync")) ||
        is_true(hlo_attribute(start, "is_host_transfer")))
        return NULL;
    if (hlo_is_transfer(start))
        return g_strdup(permute_on_second_pipeline(start) ? "p2p 1" : "p2p 0");
    uint64_t number = scan_number_or(hlo_frontend(start, "_xla_stream_annotation"),
                                     scan_number_or(hlo_backend(start, "operation_queue_id"), 0));
    bool calls = hlo_is(start, "async") || hlo_is(start, "call");
    if (!number && (calls ? only_communicates(hlo_callee(start, 0)) : communicates(start)))
        return g_strdup("comm");
    return g_strdup_printf("compute %" PRIu64, number ? number : 1 + walk->dealt++ % COMPUTE_STREAMS);
}

// A pipelined start is ended in a later iteration, or after its loop. Then only kind and channel tie the two.
static char *event_name(const HloInstruction *start, const HloInstruction *either) {
    if (start && start->awaited)
        return g_strdup(start->name);
    const char *dash = strrchr(either->opcode, '-');
    g_autofree char *kind =
        dash ? g_strndup(either->opcode, (size_t)(dash - either->opcode)) : g_strdup(either->opcode);
    if (strcmp(kind, "send") != 0 && strcmp(kind, "recv") != 0)
        return g_strconcat("pipelined ", kind, NULL);
    return g_strdup_printf("%s on channel %" PRIu64, kind, scan_number_or(hlo_attribute(either, "channel_id"), 0));
}

static void fork_stream(Walk *walk, const HloInstruction *start, const char *stream) {
    Lowering *lowering = &walk->lowering;
    const char *outer = lowering->stream;
    lowering_put(lowering, (OpRecord){.kind = OP_RECORD, .stream = outer, .event = "stream fork"});
    lowering_put(lowering, (OpRecord){.kind = OP_WAIT, .stream = stream, .event = "stream fork"});
    lowering->stream = stream;
    perform(walk, start);
    lowering->stream = outer;
    char *event = event_name(start, start);
    lowering_put(lowering, (OpRecord){.kind = OP_RECORD, .stream = stream, .event = event});
    g_hash_table_add(walk->events, event);
}

static void join_stream(const Walk *walk, const HloInstruction *done) {
    g_autofree char *event = event_name(hlo_start_of(done), done);
    if (g_hash_table_contains(walk->events, event))
        lowering_put(&walk->lowering, (OpRecord){.kind = OP_WAIT, .stream = walk->lowering.stream, .event = event});
}

static bool is_whole(const HloInstruction *instruction) {
    guint callees = instruction->callees->len;
    if (hlo_is(instruction, "while"))
        return callees == 2;
    if (hlo_is(instruction, "conditional"))
        return callees && instruction->operands->len;
    return callees == 1 ||
           !(hlo_is(instruction, "call") || hlo_is(instruction, "async") || hlo_is(instruction, "fusion"));
}

// The buffer assignment settles what a kernel touches, whatever its attributes. Nothing settles the others' order.
static void note_unknown_attribute(const Lowering *lowering, const HloInstruction *instruction) {
    if (is_control(instruction) || communicates(instruction) || hlo_is_start(instruction) ||
        g_str_has_suffix(instruction->opcode, "-done"))
        lowering_fail(lowering, instruction,
                      "skew does not know the attribute `%.80s` of the %s `%.80s`; pick another module with --module",
                      instruction->unknown_attribute, instruction->opcode, instruction->name);
    output_assume(lowering->output, "attributes that skew does not know change nothing in a kernel's work",
                  instruction->unknown_attribute);
}

static void walk_computation(Walk *walk, const HloComputation *computation) {
    const Output *output = walk->lowering.output;
    for (guint i = 0; i < computation->instructions->len && !output->error; i++) {
        const HloInstruction *instruction = computation->instructions->pdata[i];
        if (instruction->unknown_attribute)
            note_unknown_attribute(&walk->lowering, instruction);
        if (!is_whole(instruction)) {
            lowering_fail(
                &walk->lowering, instruction,
                "the %s `%.80s` lacks a computation or operand; the file is damaged, so dump the program again",
                instruction->opcode, instruction->name);
        } else if (output->records > MAX_RECORDS) {
            lowering_fail(&walk->lowering, instruction,
                          "the trace passes the limit of %s lines; pick one module with --module, or compile for "
                          "fewer GPUs",
                          text_count(MAX_RECORDS).text);
        } else if (g_str_has_suffix(instruction->opcode, "-done")) {
            join_stream(walk, instruction);
        } else if (!hlo_is_free(instruction)) {
            g_autofree char *stream = forked_stream(walk, instruction);
            if (stream)
                fork_stream(walk, instruction, stream);
            else
                perform(walk, instruction);
        }
    }
}

void schedule_lower(const Lowering *lowering) {
    g_autoptr(GHashTable) events = g_hash_table_new_full(name_hash, g_str_equal, g_free, NULL);
    Walk walk = {.lowering = *lowering, .events = events, .runs = 1};
    lowering_declare_buffers(lowering);
    walk_computation(&walk, lowering->module->entry);
    lowering_put(lowering, (OpRecord){.kind = OP_DEVICE_SYNC});
}
