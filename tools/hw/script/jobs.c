// Pieces, jobs and their turns, and where a witness's delays go.
#include "tools/hw/script/writer.h"

// A job that holds no SMs has a block for this many probes.
enum { PROBES_A_BLOCK = 8 * THREADS_A_BLOCK };

// Long enough for the host to queue two more jobs.
enum { CLOCK_HOLD_NS = 200000 };

Piece *piece_add(Writer *writer, const Site *site) {
    Script *script = writer->script;
    Piece piece = {*site, WORK_NONE, false, script->touches->len, 0, NO_INDEX, NO_INDEX};
    writer->site = *site;
    writer->piece = g_array_append_val(script->pieces, piece)->len - 1;
    if (!writer->bundle.piece_count++)
        writer->bundle.first_piece = writer->piece;
    return PIECE(script, writer->piece);
}

Duty *job_add(Writer *writer, JobKind kind, Lineup *stream, bool touches) {
    Script *script = writer->script;
    Bundle *bundle = &writer->bundle;
    const Piece *first = PIECE(script, bundle->first_piece), *last = first + bundle->piece_count - 1;
    Job job = {.kind = kind,
               .number = script->jobs->len,
               .blocks = !stream || kind == JOB_DEATH,
               .first = first->first_touch,
               .count = touches ? last->first_touch + last->touch_count - first->first_touch : 0};
    g_array_append_val(script->jobs, job);
    emit(writer, stream ? CALL_JOB : CALL_HOST_JOB, stream, job.number)->own = kind == JOB_WORK;
    if (!bundle->duties)
        bundle->duties = g_array_new(false, false, sizeof(Duty));
    g_array_append_vals(bundle->duties, &(Duty){.job = job.number}, 1);
    return &g_array_index(bundle->duties, Duty, bundle->duties->len - 1);
}

void job_times(Writer *writer) {
    for (uint32_t i = 0; i < writer->bundle.piece_count; i++) {
        Piece *piece = PIECE(writer->script, writer->bundle.first_piece + i);
        piece->last_job = writer->script->jobs->len - 1;
        piece->first_job = MIN(piece->first_job, piece->last_job);
    }
}

uint32_t *sequence_next(Writer *writer, Sequence sequence, uint32_t object, uint32_t from, uint32_t to, uint32_t side) {
    uint64_t key = (((uint64_t)object * 8 + sequence) * MOST_SCRIPT_THREADS + from) * MOST_SCRIPT_THREADS + to;
    uint32_t *taken = idmap_ensure(&writer->turns_taken, key * MOST_SCRIPT_THREADS + side, sizeof *taken);
    GArray *slots = idmap_get(&writer->sequences, key);
    if (!slots)
        idmap_put(&writer->sequences, key, slots = g_array_new(false, false, sizeof(uint32_t)));
    if (*taken == slots->len)
        g_array_append_vals(slots, &(uint32_t){NO_INDEX}, 1);
    return &g_array_index(slots, uint32_t, (*taken)++);
}

uint32_t signal_word(Writer *writer, const Site *site) {
    bool waits = site->op->kind == OP_WAIT_SIGNAL;
    uint32_t peer = plan_resolve(writer->plan, site->op->peer, site->gpu), to = waits ? site->gpu : peer;
    uint32_t *word = sequence_next(writer, SEQUENCE_SIGNAL, site->op->object, waits ? peer : site->gpu, to, waits);
    if (*word == NO_INDEX)
        *word = writer->script->words++;
    return *word;
}

uint64_t delay_ns(const Writer *writer, const Site *site, unsigned phases, bool called) {
    Node node = {.site = *site, .role = ROLE_STREAM, .thread = called ? &(Thread){0} : NULL};
    Picos sum = 0;
    for (Phase phase = 0; phase < PHASE_COUNT; phase++)
        sum += phases & 1U << phase ? delays_of(writer->delays, &node, phase) : 0;
    return ((uint64_t)sum + 999) / 1000;
}

void pause_for(Writer *writer, uint64_t ns) {
    if (ns)
        emit(writer, CALL_PAUSE, NULL, 0)->value = ns;
}

static bool is_named_by_a_delay(const Writer *writer) {
    const GArray *delays = writer->options->delays ? writer->options->delays->delays : NULL;
    for (uint32_t i = 0; delays && i < delays->len; i++)
        if (g_array_index(delays, Delay, i).line == writer->site.op->line)
            return true;
    return false;
}

void hold_stream(Writer *writer, unsigned phases) {
    if (writer->stream->capture ? is_named_by_a_delay(writer) : delay_ns(writer, &writer->site, phases, true))
        job_add(writer, JOB_BEFORE, writer->stream, false)->before = phases;
}

// A group waits for its longest delay.
static uint64_t bundle_delay(Writer *writer, uint32_t first_act, unsigned phases) {
    uint64_t longest = 0;
    for (uint32_t i = first_act; i < writer->script->acts->len && writer->delays; i++) {
        Act *act = ACT(writer->script, i);
        uint64_t ns = delay_ns(writer, &act->site, phases, !act->site.inner && !act->site.grouped);
        act->delayed |= ns > 0;
        longest = MAX(longest, ns);
    }
    return longest;
}

static uint32_t duty_word(Writer *writer, const Duty *duty, const Site *site) {
    JobKind kind = JOB(writer->script, duty->job)->kind;
    if (kind != JOB_AWAIT && kind != JOB_RELEASE)
        return NO_INDEX;
    if (!duty->member)
        return signal_word(writer, site);
    if (kind == JOB_RELEASE)
        duty->member->ticket = writer->script->words++;
    return duty->member->ticket;
}

void bundle_run(Writer *writer, const Bundle *bundle, const Site *launch) {
    Script *script = writer->script;
    uint32_t first_act = script->acts->len, first_meant = script->meants->len;
    uint32_t turn = JOB(script, g_array_index(bundle->duties, Duty, 0).job)->turn_count;
    for (uint32_t i = bundle->first_piece; i < bundle->first_piece + bundle->piece_count; i++) {
        Act act = {PIECE(script, i)->site, i, turn, script->meants->len, .meeting = NO_INDEX};
        if (launch) {
            act.site.inner = act.site.position + 1;
            act.site.position = launch->position;
            act.site.rank = launch->rank;
        }
        g_array_append_val(script->acts, act);
        g_array_set_size(script->meants, script->meants->len + PIECE(script, i)->touch_count);
        if (PIECE(script, i)->work == WORK_COLLECTIVE)
            meeting_seat(writer, script->acts->len - 1);
    }
    for (uint32_t i = 0; i < bundle->duties->len; i++) {
        const Duty *duty = &g_array_index(bundle->duties, Duty, i);
        Turn made = {.before_ns = bundle_delay(writer, first_act, duty->before),
                     .after_ns = bundle_delay(writer, first_act, duty->after),
                     .hold_ns = duty->hold_ns,
                     .act = first_act,
                     .first_meant = first_meant,
                     .word = duty_word(writer, duty, &ACT(script, first_act)->site)};
        g_array_append_val(script->turns, made);
        g_array_append_val(writer->turn_jobs, duty->job);
        JOB(script, duty->job)->turn_count++;
    }
}

void bundle_close(Writer *writer, Recording *capture) {
    Bundle bundle = writer->bundle;
    writer->bundle = (Bundle){0};
    for (uint32_t i = 0; i < bundle.piece_count; i++)
        PIECE(writer->script, bundle.first_piece + i)->captured = capture;
    if (bundle.duties && capture) {
        g_array_append_val(capture->bundles, bundle);
    } else if (bundle.duties) {
        bundle_run(writer, &bundle, NULL);
        g_array_unref(bundle.duties);
    }
}

static uint32_t blocks_for_probes(const Script *script, const Job *job) {
    uint64_t most = 0;
    for (uint32_t i = 0; i < job->count; i++)
        most = MAX(most, TOUCH(script, job->first + i)->end - TOUCH(script, job->first + i)->begin);
    uint32_t share = MAX(script->machine.sms / script_ranks_a_device(script), 1);
    return (uint32_t)CLAMP(most / PROBES_A_BLOCK, 1, share);
}

void jobs_finish(Writer *writer) {
    Script *script = writer->script;
    uint32_t turns = 0;
    for (uint32_t i = 0; i < script->jobs->len; i++) {
        Job *job = JOB(script, i);
        job->blocks = job->blocks ? job->blocks : blocks_for_probes(script, job);
        job->first_turn = turns;
        turns += job->turn_count;
        job->turn_count = 0;
    }
    g_autoptr(GArray) unsorted = script->turns;
    script->turns = g_array_set_size(g_array_new(false, false, sizeof(Turn)), turns);
    for (uint32_t i = 0; i < turns; i++) {
        Job *job = JOB(script, g_array_index(writer->turn_jobs, uint32_t, i));
        g_array_index(script->turns, Turn, job->first_turn + job->turn_count++) = g_array_index(unsorted, Turn, i);
    }
    for (uint32_t i = 0; i < CLOCK_JOBS; i++) {
        Job job = {JOB_WORK, script->jobs->len, 1, .first_turn = script->turns->len, .turn_count = 1};
        g_array_append_val(script->jobs, job);
        g_array_append_vals(script->turns, &(Turn){.hold_ns = i ? 0 : CLOCK_HOLD_NS}, 1);
    }
}
