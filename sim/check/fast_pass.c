#include "sim/check/fast_pass.h"

#include "sim/base/prefetch.h"
#include "sim/check/detector.h"
#include "sim/check/loop_skipping.h"

// A cursor reads on while it has fewer unfinished ops than its window, which widens only when nothing else can go.
enum { FIRST_WINDOW = 4, MOST_UNFINISHED = 1 << 18, MOST_UNFINISHED_EACH = 1 << 8 };
// Ranks that are held back at the end of an iteration may never finish it, so less is read for that.
enum { MOST_UNFINISHED_IF_HELD = 1 << 10 };
enum { CURSORS_IN_CACHE = 128 };

typedef struct {
    Stepper *stepper;
    Graph *graph;
    const Cursors *cursors;
    Detector detector;
    uint32_t *ready, ready_count; // a stack of cursors
    bool *is_ready;
    uint64_t window;
    uint64_t limit; // the position at which cursors are held back
} FastCleanPass;

static void wake(FastCleanPass *fast_pass, uint32_t cursor) {
    if (!fast_pass->is_ready[cursor]) {
        fast_pass->is_ready[cursor] = true;
        fast_pass->ready[fast_pass->ready_count++] = cursor;
    }
}

static void settle(FastCleanPass *fast_pass) {
    for (Step step; graph_last_step(fast_pass->graph, &step);) {
        const Node *node = step.node;
        if (step.phase == PHASE_START && node->role < ROLE_GLUE && (node->footprint || node_has_buffer(node)))
            detector_observe(&fast_pass->detector, node);
        else if (step.phase == PHASE_END)
            wake(fast_pass, cursors_index(fast_pass->cursors, node->site.rank));
        stepper_take(fast_pass->stepper, step);
    }
}

static bool is_silent(const FastCleanPass *fast_pass) {
    return !fast_pass->detector.alarmed && !fast_pass->detector.findings->all->len;
}

// By a rank's next turn, the others have pushed its buffers out of the cache. Each is reached through five pointers.
static void foresee(const FastCleanPass *fast_pass, const Cursor *cursor) {
    const Buffer *buffers[MOST_FORESEEN];
    size_t count = buffers_foresee(stepper_buffers(fast_pass->stepper), cursor->op, cursor->rank, buffers);
    for (size_t i = 0; i < count; i++)
        prefetch(buffers[i]->shadow, sizeof(Shadow));
    for (size_t i = 0; i < count; i++)
        if (buffers[i]->shadow)
            history_prefetch(&((const Shadow *)buffers[i]->shadow)->history);
}

static bool may_read(const FastCleanPass *fast_pass, uint32_t index) {
    return fast_pass->cursors->all[index].position < fast_pass->limit &&
           cursor_unfinished(fast_pass->cursors, fast_pass->graph, index) < fast_pass->window;
}

static bool read_on(FastCleanPass *fast_pass, uint32_t index) {
    if (fast_pass->cursors->busy->len > CURSORS_IN_CACHE && may_read(fast_pass, index))
        foresee(fast_pass, &fast_pass->cursors->all[index]);
    while (may_read(fast_pass, index)) {
        if (!stepper_read(fast_pass->stepper, index, NULL))
            return false;
        settle(fast_pass);
        if (!is_silent(fast_pass))
            return false;
    }
    return true;
}

static ReadResult read_until(void *context, uint64_t position) {
    FastCleanPass *fast_pass = context;
    const GArray *busy = fast_pass->cursors->busy;
    uint64_t widest = MAX(MOST_UNFINISHED / MAX(busy->len, 1), MOST_UNFINISHED_EACH);
    widest = position == UINT64_MAX ? widest : MIN(widest, MOST_UNFINISHED_IF_HELD);
    fast_pass->limit = position;
    for (fast_pass->window = FIRST_WINDOW;; fast_pass->window *= 2) {
        bool is_behind = false;
        for (uint32_t i = busy->len; i--;) {
            if (fast_pass->cursors->all[g_array_index(busy, uint32_t, i)].position >= position)
                continue;
            wake(fast_pass, g_array_index(busy, uint32_t, i));
            is_behind = true;
        }
        if (!is_behind)
            return fast_pass->graph->unfinished ? READ_STUCK : READ_ALL_ENDED;
        if (fast_pass->window > widest)
            return READ_STUCK;
        while (fast_pass->ready_count) {
            uint32_t index = fast_pass->ready[--fast_pass->ready_count];
            if (!read_on(fast_pass, index))
                return READ_ALARMED;
            fast_pass->is_ready[index] = false;
        }
    }
}

bool fast_pass_is_silent(const Plan *plan, bool may_skip) {
    if (plan->has_value_waits) // their order matters
        return false;
    g_autoptr(Findings) findings = findings_new(plan->program, plan->ranks);
    g_autofree uint8_t *doubted = g_malloc0(plan->ranks);
    g_autoptr(GArray) open_orders = g_array_new(false, false, sizeof(Ordering));
    StepperOptions options = {.rendezvous = true,
                              .footprints = true,
                              .clocks = true,
                              .doubted_homes = doubted,
                              .call_choices = &(Choices){open_orders, false},
                              .doing = "checking",
                              .retire = shadow_retire};
    g_autoptr(Stepper) stepper = stepper_new(plan, &options, findings, NULL);
    if (!stepper)
        return false;
    g_autofree uint32_t *ready = g_new(uint32_t, plan->ranks);
    g_autofree bool *is_ready = g_new0(bool, plan->ranks);
    FastCleanPass fast_pass = {.stepper = stepper,
                               .graph = stepper_graph(stepper),
                               .cursors = stepper_cursors(stepper),
                               .detector = {.findings = findings, .in_fast_pass = true},
                               .ready = ready,
                               .is_ready = is_ready};
    bool silent = (!may_skip || skip_loops(stepper, read_until, &fast_pass)) &&
                  read_until(&fast_pass, UINT64_MAX) == READ_ALL_ENDED && stepper_finish(stepper, NULL) &&
                  is_silent(&fast_pass) && !open_orders->len && !memchr(doubted, true, plan->ranks);
    detector_clear(&fast_pass.detector);
    return silent;
}
