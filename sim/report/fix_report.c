// A repair, as text and as JSON: each change at its source line, in CUDA's and PyTorch's words.
#include "sim/base/text.h"
#include "sim/fix/fix.h"
#include "sim/report/finding/location.h"
#include "sim/report/report.h"

#include <math.h>

enum { MOST_PRINTED = 40 };

#define RECORDED_PATH_ONLY                                                                                             \
    "This holds for the recorded path only: other inputs, shapes or branches may need a wait that this trace does "    \
    "not."

// $S stands for the stream, $N for the event or flag, $P for the peer and $B for the buffer.
static const struct {
    const char *cuda, *pytorch;
} CALLS[OP_KIND_COUNT] = {
    [OP_RECORD_STREAM] = {"before cudaFreeAsync($B), wait for an event recorded on $S", "$B.record_stream($S)"},
    [OP_RECORD] = {"cudaEventRecord($N, $S)", "$N = $S.record_event()"},
    [OP_WAIT] = {"cudaStreamWaitEvent($S, $N)", "$S.wait_event($N)"},
    [OP_EVENT_SYNC] = {"cudaEventSynchronize($N)", "$N.synchronize()"},
    [OP_STREAM_SYNC] = {"cudaStreamSynchronize($S)", "$S.synchronize()"},
    [OP_DEVICE_SYNC] = {"cudaDeviceSynchronize()", "torch.cuda.synchronize()"},
    [OP_BARRIER] = {"MPI_Barrier(comm)", "dist.barrier()"},
    [OP_NOTIFY] = {"sem_post(&$N), or MPI_Send to $P", "$N.release(), or dist.send to $P over gloo"},
    [OP_AWAIT] = {"sem_wait(&$N), or MPI_Recv from $P", "$N.acquire(), or dist.recv from $P over gloo"},
    [OP_GROUP_END] = {"ncclGroupEnd()", "end the batch_isend_irecv list, or the coalescing block"},
    [OP_GROUP_START] = {"ncclGroupStart()", "begin another"},
    [OP_SIGNAL] = {"cuStreamWriteValue32($S, $N on $P, ++sent, 0)", "on $S: symm_mem_handle.put_signal($P)"},
    [OP_WAIT_SIGNAL] = {"cuStreamWaitValue32($S, $N, ++seen, CU_STREAM_WAIT_VALUE_GEQ)",
                        "on $S: symm_mem_handle.wait_signal($P)"},
};

typedef struct {
    char *cuda, *pytorch;
} Wording;

static void wording_clear(Wording *wording) {
    g_free(wording->cuda);
    g_free(wording->pytorch);
}
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Wording, wording_clear)

static char *fill(const char *form, const char *stream, const char *name, Peer peer) {
    GString *out = g_string_new(NULL);
    for (const char *at = form; *at; at++) {
        if (*at != '$')
            g_string_append_c(out, *at);
        else if (*++at != 'P')
            g_string_append(out, *at == 'S' ? stream : name);
        else
            g_string_append_printf(out, peer.absolute ? "%d" : peer.number ? "rank%+d" : "rank", (int)peer.number);
    }
    return g_string_free(out, false);
}

static Wording word(OpKind kind, const char *stream, const char *name, Peer peer) {
    return (Wording){fill(CALLS[kind].cuda, stream, name, peer), fill(CALLS[kind].pytorch, stream, name, peer)};
}

static Wording word_insert(const SkewFix *fix, uint32_t patch, const Insert *insert) {
    const Program *program = fix->original->program;
    g_autofree char *name = draft_name(fix->draft, patch);
    return word(insert->kind, insert->stream ? program_show(program, insert->stream) : name,
                insert->kind == OP_RECORD_STREAM ? program_show(program, insert->buffer) : name, insert->peer);
}

static Wording word_op(const Program *program, const Op *op) {
    return word(op->kind, program_show(program, op->stream), op->object ? program_show(program, op->object) : "",
                op->peer);
}

// "train.jsonl:6 all_reduce (ddp.py:88)"
static void append_op(GString *out, const Program *program, const Op *op) {
    g_string_append_printf(out, "%s:%u %s", program->shown_file, op->line, program_label(program, op));
    if (op->at)
        g_string_append_printf(out, " (%s)", program_show(program, op->at));
}

static char *describe_place(const SkewFix *fix, const Insert *insert) {
    const Program *program = fix->original->program;
    const Op *op = insert->beside;
    GString *out = g_string_new(NULL);
    if (insert->gap == op->line || insert->gap == op->line + 1)
        g_string_append(out, insert->gap == op->line ? "before " : "after ");
    else if (insert->gap < op->line)
        g_string_append_printf(out, "%sbefore line %u, for ", insert->primes ? "once " : "", insert->gap);
    else
        g_string_append_printf(out, "after line %u, for ", insert->gap - 1);
    append_op(out, program, op);
    if (insert->ranks)
        text_append_set(g_string_append(out, ", on "), "rank", insert->ranks->ranks, insert->ranks->count, UINT32_MAX);
    if (insert->thread != NAME_MAIN)
        g_string_append_printf(out, ", in thread %s", program_show(program, insert->thread));
    if (insert->gpu.absolute || insert->gpu.number)
        g_string_append_printf(out, insert->gpu.absolute ? ", on GPU %d" : ", on GPU %+d", (int)insert->gpu.number);
    if (!insert->stream && insert_has_stream(insert))
        g_string_append(out, ", with a new stream");
    return g_string_free(out, false);
}

static char *describe_conflict(const Program *program, const Conflict *conflict) {
    GString *out = g_string_new(NULL);
    g_string_printf(out, "%s on '%s': %s (line %u)", FINDING_NAMES[conflict->kind],
                    program_show(program, conflict->buffer), program_label(program, conflict->to.op),
                    conflict->to.op->line);
    g_string_append_printf(out, " must wait for %s (line %u)", program_label(program, conflict->from.op),
                           conflict->from.op->line);
    if (conflict->shift)
        g_string_append_printf(out, " of rank %+d", -conflict->shift);
    if (!conflict->firm)
        g_string_append(out, ", if what is guessed or missing is so");
    return g_string_free(out, false);
}

static char *describe_patch(const Program *program, const Patch *patch) {
    return patch->cause.to.op ? describe_conflict(program, &patch->cause)
                              : g_strdup("the program's end needs one wait");
}

static bool in_one_group(const Original *original, const Conflict *conflict) {
    return conflict->from.grouped && conflict->to.grouped && !conflict->shift &&
           original_group_end(original, conflict->from.op, conflict->rank, NULL) ==
               original_group_end(original, conflict->to.op, conflict->rank, NULL);
}

static const char *cure_of(const SkewFix *fix, const Conflict *conflict) {
    if (conflict->kind == FINDING_USE_AFTER_FREE)
        return "No wait can hold the free back that long. Move the `free` after this access.";
    if (conflict->kind == FINDING_USE_BEFORE_ALLOC)
        return "No wait can hold the access back that long. Move the `alloc` earlier.";
    if (in_one_group(fix->original, conflict))
        return "The ops of one NCCL group are unordered, and this one cannot be split between them. Give them separate "
               "buffers.";
    if (conflict->from.op == conflict->to.op && conflict->shift && fix->original->any_count)
        return "The ranks race with each other inside this one op, and no wait that is the same on every rank can part "
               "them. Change the kernel: split it, or give it a second buffer. With \"fixed_ranks\":true in the "
               "header, a repair may make the ranks take turns.";
    if (conflict->from.grouped || conflict->to.grouped)
        return "An NCCL group starts and ends as one, and neither a wait nor a split keeps the data that each read "
               "means. Move the other op out from between its calls.";
    return "Every wait that would order them hangs, breaks a capture, or changes what some read sees. Change the "
           "kernel or the order of the work, or give one of the two its own buffer.";
}

static const char *structural_cure(const SkewFix *fix) {
    static const char *const cures[FINDING_RACE + 1] = {
        [FINDING_CAPTURE] = "A capture fault leaves the graph undefined. Change the capture as shown, and fix again.",
        [FINDING_MISMATCH] = "No wait cures a mismatch. Make the partners' calls agree, and fix again.",
        [FINDING_DEADLOCK] = "No added wait cures a deadlock. Reorder or group the calls, and fix again."};
    return cures[findings_gravest(fix->before->all, true)];
}

static uint32_t count_added(const SkewFix *fix) {
    uint32_t count = 0;
    for (uint32_t i = 0; fix->draft && i < fix->draft->patches->len; i++)
        count += draft_patch(fix->draft, i)->count;
    return count;
}

static uint32_t count_removed(const SkewFix *fix) {
    uint32_t count = 0;
    for (uint32_t line = 1; fix->draft && line < fix->original->lines->len; line++)
        count += fix->draft->removed[line];
    return count;
}

static void add_time(cJSON *json, const char *key, bool known, double us) {
    cJSON_AddItemToObject(json, key, known ? cJSON_CreateNumber(us) : cJSON_CreateNull());
}

static void add_call(cJSON *json, const Program *program, const Op *op, const Wording *wording) {
    if (op->at)
        cJSON_AddStringToObject(json, "at", program_text(program, op->at));
    cJSON_AddStringToObject(json, "cuda", wording->cuda);
    cJSON_AddStringToObject(json, "pytorch", wording->pytorch);
}

static void add_patch(cJSON *json, const SkewFix *fix, uint32_t index) {
    const Patch *patch = draft_patch(fix->draft, index);
    g_autofree char *reason = describe_patch(fix->original->program, patch);
    cJSON_AddStringToObject(json, "change", "add");
    cJSON_AddStringToObject(json, "reason", reason);
    if (patch->replaces)
        json_add_integer(json, "replaces", patch->replaces);
    cJSON *lines = cJSON_AddArrayToObject(json, "lines");
    for (const Insert *insert = patch->inserts; insert < patch->inserts + patch->count; insert++) {
        cJSON *line = json_append_object(lines);
        g_autofree char *text = draft_line(fix->draft, index, insert);
        g_auto(Wording) wording = word_insert(fix, index, insert);
        json_add_integer(line, "before_line", insert->gap);
        cJSON_AddRawToObject(line, "op", text);
        add_call(line, fix->original->program, insert->beside, &wording);
    }
}

static void write_json(const SkewFix *fix, FILE *out) {
    const Program *program = fix->original->program;
    g_autoptr(cJSON) json = cJSON_CreateObject();
    report_trace_json(program, json);
    json_add_integer(json, "gpus", fix->before->plan->ranks);
    cJSON_AddStringToObject(json, "verdict", VERDICT_NAMES[skew_fix_verdict(fix)]);
    json_add_integer(json, "added", count_added(fix));
    json_add_integer(json, "removed", count_removed(fix));
    add_time(json, "time_us_before", fix->timed_before, fix->before_us);
    add_time(json, "time_us_after", fix->draft, fix->after_us);
    json_add_integer(json, "candidates", fix->candidates);
    cJSON *counts = cJSON_AddArrayToObject(json, "checked_gpus"), *changes = cJSON_AddArrayToObject(json, "changes");
    for (uint32_t i = 0; fix->draft && i < fix->goals.count; i++)
        if (fix->goals.all[i].met)
            cJSON_AddItemToArray(counts, cJSON_CreateNumber(fix->goals.all[i].gpus));
    for (uint32_t i = 0; i < fix->removals->len; i++) {
        const Removal *removal = &g_array_index(fix->removals, Removal, i);
        g_auto(Wording) wording = word_op(program, removal->op);
        cJSON *change = json_append_object(changes);
        cJSON_AddStringToObject(change, "change", removal->replaced ? "replace" : "remove");
        json_add_integer(change, "line", removal->op->line);
        add_time(change, "cost_us", removal->has_cost, removal->cost_us);
        add_call(change, program, removal->op, &wording);
    }
    for (uint32_t i = 0; fix->draft && i < fix->draft->patches->len; i++)
        add_patch(json_append_object(changes), fix, i);
    cJSON *unrepaired = cJSON_AddArrayToObject(json, "unrepaired");
    if (structural_cure(fix))
        cJSON_AddStringToObject(json_append_object(unrepaired), "cure", structural_cure(fix));
    for (uint32_t i = 0; !fix->draft && i < fix->stuck->len; i++) {
        const Conflict *conflict = &g_array_index(fix->stuck, Conflict, i);
        g_autofree char *reason = describe_conflict(program, conflict);
        cJSON *entry = json_append_object(unrepaired);
        cJSON_AddStringToObject(entry, "reason", reason);
        cJSON_AddStringToObject(entry, "cure", cure_of(fix, conflict));
    }
    if (fix->pruned)
        cJSON_AddStringToObject(json, "note", RECORDED_PATH_ONLY);
    json_write(json, true, out);
}

static void print_call(const char *place, const Wording *wording, FILE *out) {
    fprintf(out, "  %s\n    CUDA     %s\n    PyTorch  %s\n", place, wording->cuda, wording->pytorch);
}

static void print_patch(const SkewFix *fix, uint32_t index, FILE *out) {
    const Patch *patch = draft_patch(fix->draft, index);
    g_autofree char *reason = describe_patch(fix->original->program, patch);
    fprintf(out, "%s %s\n", patch->replaces ? "  instead, as" : "add: for the", reason);
    for (const Insert *insert = patch->inserts; insert < patch->inserts + patch->count; insert++) {
        g_autofree char *place = describe_place(fix, insert);
        g_auto(Wording) wording = word_insert(fix, index, insert);
        print_call(place, &wording, out);
    }
    const Insert *record = &patch->inserts[0], *wait = &patch->inserts[1];
    const Program *program = fix->original->program;
    if (patch->count == 1 && record->kind == OP_RECORD)
        fputs("  Any op there ends the dependent launch. So does dropping the launch attribute.\n", out);
    if (patch->count == 2 && wait->kind == OP_WAIT && record->stream && record->gap <= wait->gap &&
        record->thread == wait->thread)
        fprintf(out, "  Or in one call, which also waits for any later work there: %s.wait_stream(%s)\n",
                program_show(program, wait->stream), program_show(program, record->stream));
    if (patch->cause.kind == FINDING_USE_AFTER_FREE && !patch->cause.by_line)
        fputs("  The free is called before that access. It is simpler to move the `free` after it.\n", out);
    if (record->kind == OP_RECORD && patch->count == 2 && record->thread != wait->thread)
        fputs("  The threads must make these two calls in this order.\n", out);
}

static void print_removal(const SkewFix *fix, const Removal *removal, FILE *out) {
    g_autoptr(GString) place = g_string_new(NULL);
    g_auto(Wording) wording = word_op(fix->original->program, removal->op);
    append_op(place, fix->original->program, removal->op);
    fputs(removal->replaced ? "replace: a lighter wait will do" : "remove: no access needs this wait", out);
    if (removal->alike > 1)
        fprintf(out, ", in any of its %s calls", text_count(removal->alike).text);
    if (removal->has_cost)
        fprintf(out, "; it costs %s", text_time(removal->cost_us * MAX(removal->alike, 1)).text);
    fputc('\n', out);
    print_call(place->str, &wording, out);
    for (uint32_t i = 0; i < fix->draft->patches->len; i++)
        if (draft_patch(fix->draft, i)->replaces == removal->op->line)
            print_patch(fix, i, out);
}

static void print_rest(uint32_t count, FILE *out) {
    if (count > MOST_PRINTED)
        fprintf(out, "and %s more; --json lists them all\n\n", text_count(count - MOST_PRINTED).text);
}

// Patches with one key add the same calls at the same source lines. It is NULL where an op has no source.
static char *patch_key(const Patch *patch) {
    g_autoptr(GString) key = g_string_new(NULL);
    for (const Insert *insert = patch->inserts; insert < patch->inserts + patch->count; insert++) {
        if (!insert->beside->at)
            return NULL;
        g_string_append_printf(key, "%d %u ", insert->kind, insert->beside->at);
    }
    return g_string_free(g_steal_pointer(&key), false);
}

static void print_patches(const SkewFix *fix, FILE *out) {
    g_autoptr(GHashTable) firsts = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL); // to an index plus 1
    g_autofree uint32_t *counts = g_new0(uint32_t, fix->draft->patches->len);
    for (uint32_t i = 0; i < fix->draft->patches->len; i++) {
        if (draft_patch(fix->draft, i)->replaces)
            continue;
        g_autofree char *key = patch_key(draft_patch(fix->draft, i));
        uint32_t first = key ? GPOINTER_TO_UINT(g_hash_table_lookup(firsts, key)) : 0;
        counts[first ? first - 1 : i]++;
        if (key && !first)
            g_hash_table_insert(firsts, g_steal_pointer(&key), GUINT_TO_POINTER(i + 1));
    }
    uint32_t printed = 0;
    for (uint32_t i = 0; i < fix->draft->patches->len; i++) {
        if (!counts[i] || printed++ >= MOST_PRINTED)
            continue;
        print_patch(fix, i, out);
        if (counts[i] > 1)
            fprintf(out, "  The trace needs this %s times, all at these source lines.\n", text_count(counts[i]).text);
        fputc('\n', out);
    }
    print_rest(printed, out);
}

// Those of one place in the source are printed once.
static void print_removals(const SkewFix *fix, FILE *out) {
    g_autoptr(GHashTable) places = g_hash_table_new(NULL, NULL);
    uint32_t printed = 0;
    for (uint32_t i = 0; i < fix->removals->len; i++) {
        const Removal *removal = &g_array_index(fix->removals, Removal, i);
        bool told =
            removal->alike > 1 &&
            !g_hash_table_add(places, GSIZE_TO_POINTER(id_pair(program_stack(fix->original->program, removal->op),
                                                               removal->op->kind)));
        if (!told && printed++ < MOST_PRINTED) {
            print_removal(fix, removal, out);
            fputc('\n', out);
        }
    }
    print_rest(printed, out);
}

// A recording's author changes the source, and so is told of each cause once, however many lines the trace gains.
static bool is_told_by_cause(const SkewFix *fix) {
    return program_has_source(fix->original->program) && fix->before->findings->len;
}

static bool has_source_edits(const SkewCheck *check) {
    for (uint32_t i = 0; i < check->findings->len; i++) {
        const GArray *edits = g_array_index(check->findings, Reported, i).text->edits;
        if (edits->len && edit_is_writable(&g_array_index(edits, SourceEdit, 0)))
            return true;
    }
    return false;
}

static void print_changes(const SkewFix *fix, FILE *out) {
    if (is_told_by_cause(fix))
        report_findings(fix->before, NULL, out);
    else
        print_patches(fix, out);
    print_removals(fix, out);
}

static void print_summary(const SkewFix *fix, FILE *out) {
    uint32_t added = count_added(fix), removed = count_removed(fix), counts[MOST_GOALS], met = 0;
    double change = fix->after_us - fix->before_us;
    if (!added && !removed) {
        fprintf(out, "unchanged: nothing to add%s; it takes %s\n", fix->pruned ? " or to remove" : "",
                text_time(fix->before_us).text);
    } else {
        fprintf(out, "changed: %u line%s added%s, %u removed; %s before, %s after (%c%s)\n", added,
                added == 1 ? "" : "s", program_has_source(fix->original->program) ? " to the trace" : "", removed,
                text_time(fix->before_us).text, text_time(fix->after_us).text, change < 0 ? '-' : '+',
                text_time(fabs(change)).text);
        for (uint32_t i = 0; i < fix->goals.count; i++)
            if (fix->goals.all[i].met)
                counts[met++] = fix->goals.all[i].gpus;
        qsort(counts, met, sizeof *counts, compare_numbers);
        fputs("  Every read sees the data that the original means. GPU counts checked:", out);
        for (uint32_t i = 0; i < met; i++)
            fprintf(out, " %u%s", counts[i], i + 1 < met ? "," : ".\n");
    }
    if (fix->candidates > 1)
        fprintf(out, "  Chosen from %u simulated repairs.\n", fix->candidates);
    if (fix->unexamined)
        fprintf(out, "  The trace is long, so no lighter wait was sought for %s that stay.\n",
                text_count(fix->unexamined).text);
    if (fix->pruned)
        fputs("  " RECORDED_PATH_ONLY "\n", out);
    if (has_source_edits(fix->before))
        fputs("  The program itself is unchanged; `skew fix --patch` writes a diff of it.\n", out);
    report_verdict(fix->after, out);
}

static void print_failure(const SkewFix *fix, FILE *out) {
    uint32_t stuck = is_told_by_cause(fix) ? 0 : fix->stuck->len;
    if (!stuck)
        report_findings(fix->before, NULL, out);
    for (uint32_t i = 0; i < MIN(stuck, MOST_PRINTED); i++) {
        const Conflict *conflict = &g_array_index(fix->stuck, Conflict, i);
        g_autofree char *reason = describe_conflict(fix->original->program, conflict);
        g_autoptr(GString) places = g_string_new(NULL);
        append_op(places, fix->original->program, conflict->from.op);
        append_op(g_string_append(places, "\n  "), fix->original->program, conflict->to.op);
        fprintf(out, "%s\n  %s\n  %s\n\n", reason, places->str, cure_of(fix, conflict));
    }
    print_rest(stuck, out);
    fprintf(out, "no repair: %s\n", structural_cure(fix) ? structural_cure(fix) : "added waits do not suffice");
}

void skew_fix_write(const SkewFix *fix, SkewFormat format, FILE *out) {
    if (format == SKEW_FORMAT_JSON) {
        write_json(fix, out);
    } else if (fix->draft) {
        print_changes(fix, out);
        print_summary(fix, out);
    } else {
        print_failure(fix, out);
    }
}

void skew_fix_write_warnings(const SkewFix *fix, FILE *out) {
    skew_check_write_warnings(fix->after && !is_told_by_cause(fix) ? fix->after : fix->before, out);
    report_print_texts(fix->warnings, "warning", out);
}
