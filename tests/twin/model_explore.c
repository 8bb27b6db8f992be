// Runs the graph of events in every way that can matter.
//
// Only two things are a matter of choice: when a word is written or looked at, and whether an NCCL op goes on without a
// partner that it does not need. Every other event happens as soon as it can.
#include "tests/twin/model.h"

enum { MOST_STATES = 3000 };

// A state has a cell for each event, and then one for each word. An event's says whether it has happened. That of a
// finished wait_value, and that of a word, says which write is seen: its start's id plus FIRST_WRITE.
typedef uint16_t Cell;
enum { PENDING, HAPPENED, FIRST_WRITE };

typedef struct {
    TwinModel *model;
    TwinOrder order; // true of the events that have happened in the state at hand
    size_t cells;
    GHashTable *visited;
} Search;

static uint64_t *row_of(const TwinOrder *order, const TwinEvent *event) {
    return order->before + (size_t)event->id * order->width;
}

bool model_before(const TwinOrder *order, const TwinEvent *a, const TwinEvent *b) {
    return row_of(order, b)[a->id / 64] >> a->id % 64 & 1;
}

static void inherit(TwinOrder *order, const TwinEvent *before, const TwinEvent *event) {
    if (!before)
        return;
    uint64_t *row = row_of(order, event);
    const uint64_t *earlier = row_of(order, before);
    for (size_t i = 0; i < order->width; i++)
        row[i] |= earlier[i];
    row[before->id / 64] |= UINT64_C(1) << before->id % 64;
}

// For `from`: the end of the latest record whose call happens before this call.
static const TwinEvent *reliable_record(const Search *s, const TwinEvent *event) {
    for (guint i = event->candidates ? event->candidates->len : 0; i-- > 0;) {
        const TwinOp *record = event->candidates->pdata[i];
        if (model_before(&s->order, record->called, event->op->called))
            return record->end;
    }
    return NULL;
}

static bool all_happened(const Cell *state, const GPtrArray *events) {
    for (guint i = 0; events && i < events->len; i++)
        if (!state[((TwinEvent *)events->pdata[i])->id])
            return false;
    return true;
}

static const TwinEvent *write_in(const Search *s, Cell cell) {
    return cell >= FIRST_WRITE ? s->model->events->pdata[cell - FIRST_WRITE] : NULL;
}

static size_t word_cell(const Search *s, const TwinEvent *event) {
    return s->model->events->len + (size_t)event->word - 1;
}

static bool is_ready(const Search *s, const Cell *state, const TwinEvent *event) {
    if (state[event->id] || !all_happened(state, event->after))
        return false;
    const TwinEvent *record = reliable_record(s, event);
    if (record)
        return state[record->id];
    if (!event->word || event == event->op->start)
        return true;
    const TwinEvent *write = write_in(s, state[word_cell(s, event)]);
    const cJSON *wait = event->op->call->json;
    int value = write ? model_number(write->op->call->json, "value", 0) : 0, wanted = model_number(wait, "value", 0);
    return g_str_equal(model_text(wait, "cmp", ">="), "==") ? value == wanted : value >= wanted;
}

static void happen(Search *s, Cell *state, const TwinEvent *event) {
    memset(row_of(&s->order, event), 0, s->order.width * sizeof(uint64_t));
    for (guint i = 0; i < event->after->len; i++)
        inherit(&s->order, event->after->pdata[i], event);
    inherit(&s->order, reliable_record(s, event), event);
    state[event->id] = HAPPENED;
    if (event->word && event == event->op->start) {
        state[word_cell(s, event)] = (Cell)(FIRST_WRITE + event->id);
    } else if (event->word && state[word_cell(s, event)]) {
        state[event->id] = state[word_cell(s, event)];
        if (s->model->forgotten != RULE_VALUE)
            inherit(&s->order, write_in(s, state[event->id]), event);
    }
}

// Does all that involves no choice, and says whether that was everything.
static bool settle(Search *s, Cell *state) {
    bool finished = false;
    for (bool moved = true; moved;) {
        moved = false;
        finished = true;
        for (guint i = 0; i < s->model->events->len; i++) {
            if (state[i])
                continue;
            const TwinEvent *event = s->model->events->pdata[i];
            if (!event->word && is_ready(s, state, event) && all_happened(state, event->may_await)) {
                happen(s, state, event);
                moved = true;
            } else {
                finished = false;
            }
        }
    }
    return finished;
}

static void search(Search *s, Cell *state) {
    Twin *result = s->model->result;
    bool finished = settle(s, state), stuck = !finished;
    if (!g_hash_table_add(s->visited, g_bytes_new(state, s->cells * sizeof *state)))
        return;
    result->gave_up = g_hash_table_size(s->visited) > MOST_STATES;
    if (finished)
        model_find_faults(s->model, &s->order);
    for (guint i = 0; i < s->model->events->len; i++) {
        const TwinEvent *event = s->model->events->pdata[i];
        if (result->gave_up || result->deadlock)
            return;
        if (!is_ready(s, state, event))
            continue;
        stuck = stuck && !event->word;
        g_autofree Cell *next = g_memdup2(state, s->cells * sizeof *state);
        happen(s, next, event);
        search(s, next);
    }
    result->deadlock |= stuck;
}

static int compare_events(const void *a, const void *b) {
    const TwinEvent *one = *(TwinEvent *const *)a, *other = *(TwinEvent *const *)b;
    return one->is_queuing != other->is_queuing ? other->is_queuing - one->is_queuing
                                                : model_compare_ops(one->op, other->op);
}

// Takes, again and again, the first event that is ready.
static void follow_reference_order(Search *s, Cell *state) {
    g_autoptr(GPtrArray) left = g_ptr_array_copy(s->model->events, NULL, NULL);
    g_ptr_array_sort(left, compare_events);
    s->order.turn = model_alloc(s->model, left->len * sizeof(int));
    for (int turn = 0; left->len; turn++) {
        guint next = 0;
        while (!is_ready(s, state, left->pdata[next]))
            next++;
        const TwinEvent *event = g_ptr_array_steal_index(left, next);
        happen(s, state, event);
        s->order.turn[event->id] = turn;
    }
}

void model_explore(TwinModel *m) {
    size_t events = m->events->len;
    g_assert_cmpuint(events + FIRST_WRITE, <, UINT16_MAX);
    g_autoptr(GHashTable) visited =
        g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, NULL);
    Search s = {m, {.width = events / 64 + 1}, events + (size_t)m->words, visited};
    s.order.before = model_alloc(m, events * s.order.width * sizeof(uint64_t));
    Cell *state = model_alloc(m, s.cells * sizeof *state);
    if (m->result->has_values) {
        search(&s, state);
    } else if (settle(&s, state)) {
        follow_reference_order(&s, model_alloc(m, s.cells * sizeof *state));
        model_find_faults(m, &s.order);
    } else {
        m->result->deadlock = true;
    }
}
