// Tells what a run's notes mean: whose stamps a read saw, and which ops never ended.
#include "tools/hw/run/stage.h"

enum { MOST_SIGHTED = 20, MOST_STUCK = 64 };

// Who made a stamp: an act, or else a buffer's first contents, or else nobody that can be named.
typedef struct {
    const Act *act;
    const Allocation *first;
    StampState state;
} Author;

// All members of a collective make the same sum. This is the one on `gpu`, if there is one.
static const Act *nearest_partner(const Script *script, const Act *act, uint32_t gpu) {
    const GArray *seats = act->meeting == NO_INDEX ? NULL : script->meetings->pdata[act->meeting];
    for (uint32_t seat = 0; seats && seat < seats->len; seat++)
        if (ACT(script, g_array_index(seats, uint32_t, seat))->site.gpu == gpu)
            return ACT(script, g_array_index(seats, uint32_t, seat));
    return act;
}

static Author author_of(const Script *script, Stamp stamp, uint32_t gpu) {
    for (uint32_t i = 0; i < script->allocations->len; i++)
        if (stamp_of(i, STAMP_FIRST) == stamp)
            return (Author){.first = ALLOCATION(script, i)};
    for (uint32_t i = 0; i < script->acts->len; i++)
        for (StampState state = STAMP_DONE; state < STAMP_FIRST; state++)
            if (stamp_of(i, state) == stamp)
                return (Author){ACT(script, i), NULL, state};
    uint32_t maker = GPOINTER_TO_UINT(g_hash_table_lookup(script->makers, GUINT_TO_POINTER(stamp)));
    return (Author){.act = maker ? nearest_partner(script, ACT(script, maker - 1), gpu) : NULL};
}

static uint32_t line_of(Author author) {
    if (author.first)
        return author.first->alloc.op->line;
    return author.act ? author.act->site.op->line : 0;
}

static void append_buffer(GString *out, const Program *program, const Allocation *allocation) {
    g_string_append_printf(out, "'%s' of GPU %u", program_show(program, allocation->alloc.op->object),
                           allocation->alloc.gpu);
}

static void append_data(GString *out, const Program *program, Author author) {
    if (author.first) {
        append_buffer(g_string_append(out, "the first contents of "), program, author.first);
    } else if (author.act) {
        site_append_op(g_string_append(out, author.state == STAMP_WRITING ? "the unfinished data of " : "the data of "),
                       program, &author.act->site);
        g_string_append(out, author.state == STAMP_SPOILED ? ", mixed with another write's" : "");
    } else {
        g_string_append(out, "a sum or a mixture that no right run has");
    }
}

static void describe(const Script *script, const Act *act, const Allocation *buffer, uint64_t stamps,
                     Sighted *sighted) {
    const Program *program = script->plan->program;
    GString *out = g_string_new(NULL);
    bool of_life = sighted->kind >= INCIDENT_BEFORE_ALLOC;
    if (!act->final) {
        site_append_op(out, program, &act->site);
        g_string_append(out, of_life ? " uses " : " reads ");
    }
    append_buffer(out, program, buffer);
    Stamp seen_stamp = (Stamp)(stamps >> 32), meant_stamp = (Stamp)stamps;
    if (of_life) {
        g_string_append(out, sighted->kind == INCIDENT_AFTER_FREE ? " after it is freed" : " before it is allocated");
    } else if ((seen_stamp ^ STAMP_MASK) == meant_stamp) {
        g_string_append(out, " while a delayed op still writes it");
    } else {
        Author seen = author_of(script, seen_stamp, buffer->alloc.gpu),
               meant = author_of(script, meant_stamp, buffer->alloc.gpu);
        append_data(g_string_append(out, act->final ? " ends up with " : " and sees "), program, seen);
        if (seen.act != meant.act || !seen.act)
            append_data(g_string_append(out, ", not "), program, meant);
        sighted->seen_line = line_of(seen);
        sighted->meant_line = line_of(meant);
    }
    sighted->buffer = g_strdup(program_text(program, buffer->alloc.op->object));
    sighted->message = g_string_free(out, false);
}

// The first of each kind, line and buffer is described, and the rest counted.
static void note(const Script *script, const Act *act, const Touch *touch, Fault fault, Measurement *result) {
    const Allocation *buffer = ALLOCATION(script, touch->buffer);
    IncidentKind kind = act->final ? INCIDENT_FINAL_DATA : INCIDENT_WRONG_DATA;
    if (fault.dead || fault.unborn)
        kind = fault.dead ? INCIDENT_AFTER_FREE : INCIDENT_BEFORE_ALLOC;
    const char *name = program_text(script->plan->program, buffer->alloc.op->object);
    uint32_t same_buffer = 0;
    for (uint32_t i = 0; i < result->incidents->len; i++) {
        Sighted *old = &g_array_index(result->incidents, Sighted, i);
        same_buffer += g_str_equal(old->buffer, name);
        if (old->kind == kind && old->line == act->site.op->line && g_str_equal(old->buffer, name)) {
            old->count++;
            return;
        }
    }
    // Past the limit, a new buffer still gets in, since `skew compare` must see each.
    if (result->incidents->len >= (same_buffer ? MOST_SIGHTED : MOST_SIGHTED * MOST_SIGHTED))
        return;
    Sighted sighted = {kind, act->site.op->line, act->site.rank, buffer->alloc.gpu, .count = 1};
    describe(script, act, buffer, fault.stamps, &sighted);
    g_array_append_val(result->incidents, sighted);
}

bool judge_data(const Stage *stage, Measurement *result) {
    const Script *script = stage->script;
    bool wrong = false;
    for (uint32_t i = 0; i < script->acts->len; i++) {
        const Act *act = ACT(script, i);
        const Piece *piece = PIECE(script, act->piece);
        for (uint32_t index = 0; index < piece->touch_count; index++) {
            Fault fault = stage->host.faults[act->first_meant + index];
            if (!fault.stamps && !fault.dead && !fault.unborn)
                continue;
            note(script, act, TOUCH(script, piece->first_touch + index), fault, result);
            wrong = true;
        }
    }
    return wrong;
}

static void add_stuck(const Script *script, const Site *site, const char *how, Measurement *result) {
    if (result->stuck->len >= MOST_STUCK)
        return;
    GString *out = g_string_new(NULL);
    site_append_op(out, script->plan->program, site);
    site_append_queue(g_string_append(out, " on "), script->plan->program, site, false);
    g_string_append(out, how);
    g_array_append_vals(result->stuck, &(Stuck){site->op->line, site->rank, g_string_free(out, false)}, 1);
}

void judge_stuck(const Stage *stage, Measurement *result) {
    const Script *script = stage->script;
    const Act *unstarted = NULL;
    for (uint32_t i = 0; i < script->acts->len && !stage->is_virtual; i++) {
        const Act *act = ACT(script, i);
        const Piece *piece = PIECE(script, act->piece);
        if (piece->first_job == NO_INDEX || stage_times(stage, piece->last_job, act)->end)
            continue;
        if (stage_times(stage, piece->first_job, act)->start)
            add_stuck(script, &act->site, " has begun, and does not end", result);
        else if (!unstarted)
            unstarted = act;
    }
    if (!result->stuck->len && unstarted)
        add_stuck(script, &unstarted->site, " does not begin", result);
    for (uint32_t thread = 0; thread < script->plan->threads->len; thread++) {
        const GArray *calls = script->calls->pdata[thread];
        uint32_t made = __atomic_load_n(&stage->counters[thread], __ATOMIC_ACQUIRE);
        if (made == calls->len)
            continue;
        const ScriptCall *call = &g_array_index(calls, ScriptCall, made);
        Site site = PIECE(script, call->piece)->site;
        site.on_host = true;
        add_stuck(script, &site,
                  call->kind == CALL_AWAIT && !call->own
                      ? " waits for a call of another thread, which line order puts first"
                      : " does not return",
                  result);
    }
}
