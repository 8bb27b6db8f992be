#include "sim/check/screen.h"

#include "sim/base/prefetch.h"
#include "sim/check/detector.h"
#include "sim/order/stepper.h"

// A cursor reads on while it has fewer unfinished ops than its window, which widens only when nothing else can go.
enum { FIRST_WINDOW = 4, MOST_UNFINISHED = 1 << 18, MOST_UNFINISHED_EACH = 1 << 8 };
enum { CURSORS_IN_CACHE = 128 };

typedef struct {
    Stepper *stepper;
    Graph *graph;
    const Cursors *cursors;
    Detector detector;
    uint32_t *ready, ready_count; // a stack of cursors
    bool *is_ready;
    uint64_t window;
} Screen;

static void wake(Screen *screen, uint32_t cursor) {
    if (!screen->is_ready[cursor]) {
        screen->is_ready[cursor] = true;
        screen->ready[screen->ready_count++] = cursor;
    }
}

static void settle(Screen *screen) {
    for (Step step; graph_last_step(screen->graph, &step);) {
        const Node *node = step.node;
        if (step.phase == PHASE_START && node->role < ROLE_GLUE && (node->footprint || node_has_buffer(node)))
            detector_observe(&screen->detector, node);
        else if (step.phase == PHASE_END)
            wake(screen, cursors_index(screen->cursors, node->site.rank));
        stepper_take(screen->stepper, step);
    }
}

static bool is_silent(const Screen *screen) {
    return !screen->detector.alarmed && !screen->detector.findings->all->len;
}

// By a rank's next turn, the others have pushed its buffers out of the cache. Each is a chain of five pointers.
static void foresee(const Screen *screen, const Cursor *cursor) {
    const Buffer *buffers[MOST_FORESEEN];
    size_t count = buffers_foresee(stepper_buffers(screen->stepper), cursor->op, cursor->rank, buffers);
    for (size_t i = 0; i < count; i++)
        prefetch(buffers[i]->shadow, sizeof(Shadow));
    for (size_t i = 0; i < count; i++)
        if (buffers[i]->shadow)
            history_prefetch(&((const Shadow *)buffers[i]->shadow)->history);
}

static bool may_read(const Screen *screen, uint32_t index) {
    return screen->cursors->all[index].op && cursor_unfinished(screen->cursors, screen->graph, index) < screen->window;
}

static bool read_on(Screen *screen, uint32_t index) {
    if (screen->cursors->count > CURSORS_IN_CACHE && may_read(screen, index))
        foresee(screen, &screen->cursors->all[index]);
    while (may_read(screen, index)) {
        if (!stepper_read(screen->stepper, index, NULL))
            return false;
        settle(screen);
        if (!is_silent(screen))
            return false;
    }
    return true;
}

// Returns whether every cursor came to its end.
static bool read_all(Screen *screen) {
    uint32_t count = screen->cursors->count;
    for (screen->window = FIRST_WINDOW;; screen->window *= 2) {
        for (uint32_t index = count; index--;)
            if (screen->cursors->all[index].op)
                wake(screen, index);
        if (!screen->ready_count)
            return true;
        if (screen->window > MAX(MOST_UNFINISHED / count, MOST_UNFINISHED_EACH))
            return false;
        while (screen->ready_count) {
            uint32_t index = screen->ready[--screen->ready_count];
            if (!read_on(screen, index))
                return false;
            screen->is_ready[index] = false;
        }
    }
}

bool screen_is_silent(const Plan *plan) {
    if (plan->has_value_waits) // their order matters
        return false;
    g_autoptr(Findings) findings = findings_new(plan->program, plan->ranks);
    g_autofree uint8_t *doubted = g_malloc0(plan->ranks);
    StepperOptions options = {.rendezvous = true,
                              .footprints = true,
                              .clocks = true,
                              .doubted_homes = doubted,
                              .doing = "checking",
                              .retire = shadow_retire};
    g_autoptr(Stepper) stepper = stepper_new(plan, &options, findings, NULL);
    if (!stepper)
        return false;
    g_autofree uint32_t *ready = g_new(uint32_t, plan->ranks);
    g_autofree bool *is_ready = g_new0(bool, plan->ranks);
    Screen screen = {.stepper = stepper,
                     .graph = stepper_graph(stepper),
                     .cursors = stepper_cursors(stepper),
                     .detector = {.findings = findings, .screening = true},
                     .ready = ready,
                     .is_ready = is_ready};
    bool silent = read_all(&screen) && !screen.graph->unfinished && stepper_finish(stepper, NULL) &&
                  is_silent(&screen) && !memchr(doubted, true, plan->ranks);
    detector_clear(&screen.detector);
    return silent;
}
