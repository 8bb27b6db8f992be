#include "sim/fix/analysis.h"

#include "sim/base/text.h"
#include "sim/check/replay.h"

typedef struct {
    DraftAnalysis *analysis;
    const Original *original;
    const Program *program; // the draft's
    const GArray *origins;
    uint32_t gpus;
    const Node *node;
    GArray *readings; // Reading: of the op at hand
    IdMap tails;      // by a stream's chain: the Epoch of its last access
    Clock *exits;     // what the host threads have waited for when they end
} DraftWalk;

// NULL for an added op.
static const Op *original_op(const DraftWalk *walker, const Op *op) {
    uint32_t line = op->line < walker->origins->len ? g_array_index(walker->origins, uint32_t, op->line) : 0;
    return walker->original->ops[line];
}

static uint64_t call_identity(const DraftWalk *walker, const Op *op, uint64_t position) {
    return id_hash(id_hash(original_op(walker, op)->line) + iteration_at(walker->program, op, position));
}

// The same number in every draft.
static uint64_t identity(const DraftWalk *walker, const Site *site) {
    uint64_t call = call_identity(walker, site->op, site->inner ? site->inner - 1 : site->position);
    if (site->inner)
        call = id_hash(call) + call_identity(walker, op_at(walker->program, site->position), site->position);
    return id_hash(call + ((uint64_t)site->rank << 2 | site->on_host << 1 | site->early)) | 1;
}

static ConflictSide end_of(const DraftWalk *walker, const Site *site) {
    return (ConflictSide){original_op(walker, site->op),
                          site->inner ? original_op(walker, op_at(walker->program, site->position)) : NULL,
                          site->on_host ? 0 : ring_shift((int64_t)site->gpu - site->rank, walker->gpus),
                          site->on_host,
                          site->early,
                          site->grouped};
}

static Conflict *note_conflict(DraftWalk *walker, const Finding *finding, const Site *from, const Site *to) {
    Conflict key = {finding->kind, end_of(walker, from), end_of(walker, to),
                    ring_shift((int64_t)to->rank - from->rank, walker->gpus), .by_line = site_before(from, to)};
    Conflict *conflict = g_hash_table_lookup(walker->analysis->index, &key);
    if (!conflict) {
        conflict = g_memdup2(&key, sizeof key);
        conflict->buffer = finding->buffer;
        conflict->rank = to->rank;
        conflict->ranks = g_malloc0(walker->gpus);
        g_ptr_array_add(walker->analysis->conflicts, conflict);
        g_hash_table_add(walker->analysis->index, conflict);
    }
    conflict->firm |= !finding->guessed && (walker->program->complete || !finding->needs_absence);
    conflict->ranks[to->rank] = true;
    return conflict;
}

static void raced(void *context, const Finding *finding, Footprint *earlier) {
    DraftWalk *walker = context;
    note_conflict(walker, finding, &earlier->site, &walker->node->site);
}

// Lifetime faults, and the races that show only where a `wait_value` sees another write than in reference order.
static void note_findings(DraftWalk *walker, const Findings *all, const Findings *seen) {
    for (uint32_t i = 0; i < all->all->len; i++) {
        const Finding *finding = all->all->pdata[i], *twin = findings_find(seen, finding);
        if (!kind_is_about_data(finding->kind) || !finding->sure ||
            (finding->kind == FINDING_RACE && twin && twin->sure))
            continue;
        Conflict *conflict = note_conflict(walker, finding, &finding->first, &finding->second);
        int32_t shift = finding->kind == FINDING_USE_AFTER_FREE ? conflict->shift : 0;
        for (uint32_t rank = 0; rank < walker->gpus; rank++)
            conflict->ranks[ring_step(rank, shift, walker->gpus)] |= finding->ranks[rank / 8] >> rank % 8 & 1;
    }
}

static void note_final(void *context, const Site *alloc, const Reading *reading) {
    DraftWalk *walker = context;
    if (original_op(walker, alloc->op))
        walker->analysis->digest += id_hash(identity(walker, alloc) + reading->digest);
}

static bool follow_data(DraftWalk *walker, const Footprint *footprint, GError **error) {
    uint64_t data = identity(walker, &footprint->site);
    Reading *readings = (Reading *)g_array_set_size(walker->readings, footprint->count)->data;
    if (!replay_accesses(footprint, data, NULL, readings))
        return program_fail(walker->original->program, original_op(walker, footprint->site.op), error,
                            "a repair follows the data row by row, and this region has more than the limit of %s; "
                            "use fewer rows",
                            text_count(MOST_ROWS_FOLLOWED).text);
    for (uint32_t i = 0; i < footprint->count; i++)
        if (footprint->accesses[i].mode == MODE_READ)
            walker->analysis->digest += id_hash(id_hash(data + i) + readings[i].digest);
    if (!footprint->site.on_host) {
        Epoch *tail = idmap_ensure(&walker->tails, footprint->end.chain->key, sizeof *tail);
        *tail = (Epoch){footprint->end.chain, MAX(tail->tick, footprint->end.tick)};
    }
    return true;
}

static void count_drained(DraftWalk *walker) {
    g_autofree bool *busy = g_new0(bool, walker->gpus);
    const Epoch *tail = NULL;
    for (size_t at = 0; (tail = idmap_next(&walker->tails, &at));)
        busy[chain_home(tail->chain)] |= clock_order(walker->exits, *tail) != ORDER_CERTAIN;
    for (uint32_t gpu = 0; gpu < walker->gpus; gpu++)
        walker->analysis->drained += !busy[gpu];
}

static bool walk(DraftWalk *walker, const SkewCheck *check, GError **error) {
    g_autoptr(GArray) readings = g_array_new(false, false, sizeof(Reading));
    walker->readings = readings;
    g_auto(Replay) replay = {.detector = {.raced = raced, .context = walker}, .final = note_final};
    bool valid = replay_begin(&replay, check, error);
    while (valid && (valid = reference_next(replay.reference, &walker->node, error)) && walker->node) {
        const Node *node = walker->node;
        if (!original_op(walker, node->site.op)) {
            clock_join(&walker->exits, node->start.clock);
            continue;
        }
        if (check->verdict != SKEW_CLEAN)
            detector_observe(&replay.detector, node);
        valid = !node->footprint || follow_data(walker, node->footprint, error);
    }
    if (valid) {
        note_findings(walker, check->all, replay.findings);
        count_drained(walker);
    }
    g_clear_pointer(&replay.reference, reference_free); // which tells what the buffers end up holding
    idmap_clear(&walker->tails, g_free);
    clock_unref(walker->exits);
    return valid;
}

// Ends each thread with a read of a buffer of its own, whose clock tells what the thread has waited for.
static void emit_exits(Emitter *emitter, const Original *original) {
    const Program *program = original->program;
    g_autofree bool *ended = g_new0(bool, program->texts->len);
    g_autofree char *name = g_strconcat(original->prefix, "0", NULL);
    emit_op(emitter, &(OpRecord){OP_ALLOC, .buf = name, .bytes = given(1), .space = SPACE_PINNED});
    for (uint32_t i = 0; i < program->ops->len; i++) {
        Name thread = program_op(program, i)->thread;
        if (!ended[thread])
            emit_op(emitter, &(OpRecord){OP_HOST, .thread = program_text(program, thread),
                                         .reads = {&(RegionRecord){.buf = name}, 1}});
        ended[thread] = true;
    }
}

static void conflict_free(void *conflict) {
    g_free(((Conflict *)conflict)->ranks);
    g_free(conflict);
}

DraftAnalysis *analyse_draft(const Draft *draft, uint32_t gpus, GError **error) {
    g_autoptr(GArray) origins = g_array_new(false, false, sizeof(uint32_t));
    g_autoptr(Emitter) emitter = draft_emit(draft, origins);
    emit_exits(emitter, draft->original);
    g_autoptr(Program) program = emitter_finish(emitter, error);
    g_autoptr(SkewCheck) check =
        program ? check_briefly(&(SkewTrace){program}, gpus, draft->original->budget, true, error) : NULL;
    if (!check)
        return NULL;
    g_autoptr(DraftAnalysis) analysis = g_new(DraftAnalysis, 1);
    *analysis = (DraftAnalysis){.runs = findings_gravest(check->all, true) == FINDING_RACE,
                                .verdict = check->verdict,
                                .conflicts = g_ptr_array_new_with_free_func(conflict_free),
                                .index = g_hash_table_new(conflict_hash, conflict_equal)};
    for (uint32_t i = 0; i < check->all->all->len; i++)
        analysis->unsafe_frees += ((const Finding *)check->all->all->pdata[i])->kind == WARNING_UNSAFE_FREE;
    DraftWalk walker = {analysis, draft->original, program, origins, .gpus = gpus};
    return !analysis->runs || walk(&walker, check, error) ? g_steal_pointer(&analysis) : NULL;
}

void analysis_free(DraftAnalysis *analysis) {
    if (!analysis)
        return;
    g_hash_table_unref(analysis->index);
    g_ptr_array_unref(analysis->conflicts);
    g_free(analysis);
}
