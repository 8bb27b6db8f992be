// Turns the clocks that the jobs noted into times for each line and rank, on the host's clock.
//
// A real call lies between two jobs. Its time is that between them, less the gap that two jobs have anyway.
#include "tools/hw/run/stage.h"

// With up to this many probes for each block, a thread has only a few.
enum { MOST_QUICK_PROBES = 16 * THREADS_A_BLOCK };

typedef enum { TIME_START, TIME_OP, TIME_CALL, TIME_KINDS } TimeKind;

typedef struct {
    MeasuredOp op;
    uint64_t acts, calls;    // in the run at hand
    double sums[TIME_KINDS]; // likewise; for the start, the first
    GArray *runs[TIME_KINDS];
} Row;

struct Stopwatch {
    IdMap rows; // by line and rank
};

typedef struct {
    int64_t start, end; // in ns from the run's beginning
    uint32_t device;
    Row *row;
} Lap;

Stopwatch *stopwatch_new(void) {
    return g_new0(Stopwatch, 1);
}

static Row *row_of(Stopwatch *stopwatch, const Script *script, const Piece *piece, uint32_t rank) {
    Row *row = idmap_ensure(&stopwatch->rows, id_pair(piece->site.op->line, rank), sizeof *row);
    if (row->op.line)
        return row;
    row->op = (MeasuredOp){piece->site.op->line, rank, piece->work, .alone = true};
    for (TimeKind kind = 0; kind < TIME_KINDS; kind++)
        row->runs[kind] = g_array_new(false, false, sizeof(double));
    for (uint32_t i = 0; i < piece->touch_count; i++) {
        const Touch *touch = TOUCH(script, piece->first_touch + i);
        if (piece->work == WORK_KERNEL || piece->work == WORK_HOST) {
            row->op.finely_cut |=
                touch->end - touch->begin > (uint64_t)MOST_QUICK_PROBES * JOB(script, piece->first_job)->blocks;
            continue;
        }
        row->op.bytes = MAX(row->op.bytes, touch_real_bytes(script, touch));
        row->op.resized |= touch->buffer != NO_INDEX && ALLOCATION(script, touch->buffer)->resized;
    }
    return row;
}

static Lap lap_of(const Stage *stage, const Act *act) {
    const Script *script = stage->script;
    const Piece *piece = PIECE(script, act->piece);
    Times first = *stage_times(stage, piece->first_job, act), last = *stage_times(stage, piece->last_job, act);
    uint32_t device = script_device(script, act->site.gpu);
    int64_t offset = (piece->work == WORK_HOST ? 0 : stage->clock_offsets[device]) - (int64_t)stage->began;
    if (piece->first_job == piece->last_job)
        return (Lap){(int64_t)first.start + offset, (int64_t)first.end + offset, device, NULL};
    bool lengthened = g_array_index(script->turns, Turn, JOB(script, piece->last_job)->first_turn + act->turn).after_ns;
    uint64_t end = MAX((lengthened ? last.end : last.start) - stage->gap_ns, first.end);
    return (Lap){(int64_t)first.end + offset, (int64_t)end + offset, device, NULL};
}

static int compare_laps(const void *a, const void *b) {
    const Lap *left = a, *right = b;
    if (left->device != right->device)
        return compare_numbers(&left->device, &right->device);
    return (left->start > right->start) - (left->start < right->start);
}

static void find_company(GArray *laps) {
    g_array_sort(laps, compare_laps);
    const Lap *longest = NULL; // of those before, the one that ends last
    for (const Lap *lap = (const Lap *)laps->data; lap < (const Lap *)laps->data + laps->len; lap++) {
        if (longest && longest->device == lap->device && lap->start < longest->end)
            lap->row->op.alone = longest->row->op.alone = false;
        if (!longest || longest->device != lap->device || lap->end > longest->end)
            longest = lap;
    }
}

// Returns when the last act ended.
static int64_t add_acts(Stopwatch *stopwatch, const Stage *stage) {
    const Script *script = stage->script;
    g_autoptr(GArray) laps = g_array_new(false, false, sizeof(Lap));
    int64_t last_end = 0;
    for (uint32_t i = 0; i < script->acts->len; i++) {
        const Act *act = ACT(script, i);
        const Piece *piece = PIECE(script, act->piece);
        if (piece->first_job == NO_INDEX)
            continue;
        Lap lap = lap_of(stage, act);
        Row *row = lap.row = row_of(stopwatch, script, piece, act->site.rank);
        if (!row->acts++)
            row->sums[TIME_START] = (double)MAX(lap.start, 0);
        row->sums[TIME_OP] += (double)(lap.end - lap.start);
        row->op.alone &= !act->delayed;
        last_end = MAX(last_end, lap.end);
        if (piece->work != WORK_HOST && piece->work != WORK_FLAG_WAIT)
            g_array_append_val(laps, lap);
    }
    find_company(laps);
    return last_end;
}

void stopwatch_add_run(Stopwatch *stopwatch, const Stage *stage, Measurement *result) {
    const Script *script = stage->script;
    int64_t last_end = add_acts(stopwatch, stage);
    double time_us = (double)MAX(last_end, (int64_t)(stage->calls_ended - stage->began)) / 1e3;
    g_array_append_val(result->times_us, time_us);
    for (uint32_t i = 0; i < script->pieces->len; i++) {
        const Piece *piece = PIECE(script, i);
        if (stage->call_ns[i] && !piece->captured && piece->work != WORK_NONE) {
            Row *row = row_of(stopwatch, script, piece, piece->site.rank);
            row->calls++;
            row->sums[TIME_CALL] += (double)stage->call_ns[i];
        }
    }
    Row *row = NULL;
    for (size_t at = 0; (row = idmap_next(&stopwatch->rows, &at));) {
        const uint64_t counts[TIME_KINDS] = {1, row->acts, row->calls};
        for (TimeKind kind = 0; kind < TIME_KINDS; kind++) {
            g_array_append_vals(row->runs[kind], &(double){row->sums[kind] / 1e3 / (double)MAX(counts[kind], 1)}, 1);
            row->sums[kind] = 0;
        }
        row->op.count = MAX(row->acts, row->calls);
        row->acts = row->calls = 0;
    }
}

static int compare_doubles(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Takes `values`.
static double median(GArray *values) {
    g_autoptr(GArray) sorted = values;
    g_array_sort(sorted, compare_doubles);
    const double *at = (const double *)sorted->data;
    return sorted->len ? (at[(sorted->len - 1) / 2] + at[sorted->len / 2]) / 2 : 0;
}

static int compare_ops(const void *a, const void *b) {
    const MeasuredOp *left = a, *right = b;
    return left->line != right->line ? compare_numbers(&left->line, &right->line)
                                     : compare_numbers(&left->rank, &right->rank);
}

void stopwatch_finish(Stopwatch *stopwatch, Measurement *result) {
    Row *row = NULL;
    for (size_t at = 0; (row = idmap_next(&stopwatch->rows, &at));) {
        row->op.start_us = median(row->runs[TIME_START]);
        row->op.us = median(row->runs[TIME_OP]);
        row->op.call_us = median(row->runs[TIME_CALL]);
        g_array_append_val(result->ops, row->op);
    }
    g_array_sort(result->ops, compare_ops);
    result->time_us = median(g_array_copy(result->times_us));
    idmap_clear(&stopwatch->rows, g_free);
    g_free(stopwatch);
}
