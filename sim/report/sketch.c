#include "sim/report/sketch.h"

#include "sim/base/queue.h"

enum { MARK_CRITICAL = 1, MARK_FINDING = 2, MARK_EXACT = 4 };
enum { EXACT_AT_START = 24, EXACT_AROUND_FINDING = 12 };

static Track *track_at(const Sketch *sketch, uint32_t track) {
    return &g_array_index(sketch->tracks, Track, track);
}

static bool in_stream(const TimeSpan *span) {
    return span->kind == SPAN_STREAM;
}

static uint32_t owner_of(const TimeSpan *span) {
    return in_stream(span) ? span->site.gpu : span->site.rank;
}

// Findings

static uint64_t site_key(const Site *site) {
    return id_hash(site->position) ^ (site_minor(site) << 1 | site->on_host);
}

// The two sites where the race came closest, and then the two that the finding names.
static void sites_of(const Sketch *sketch, const Outcome *outcome, uint32_t index, Site sites[4]) {
    const Finding *finding = g_array_index(sketch->run->check->findings, Reported, index).finding;
    Margin margin = index < outcome->margins->len ? g_array_index(outcome->margins, Margin, index) : (Margin){0};
    sites[0] = margin.closest.earlier;
    sites[1] = margin.closest.later;
    sites[2] = finding->first;
    sites[3] = finding->second;
}

static void find_pairs(Sketch *sketch, const Outcome *outcome) {
    uint32_t count = MIN(sketch->run->check->findings->len, MOST_FINDINGS_DRAWN);
    IdMap wanted = {0}; // to its span plus 1
    Site sites[4];
    for (uint32_t i = 0; i < count; i++) {
        sites_of(sketch, outcome, i, sites);
        for (int k = 0; k < 4; k++)
            idmap_ensure(&wanted, site_key(&sites[k]), sizeof(uint32_t));
    }
    for (uint32_t span = 0; count && span < sketch->timeline->spans->len; span++) {
        uint32_t *found = idmap_get(&wanted, site_key(&sketch_span(sketch, span)->site));
        if (found && (!*found || sketch_span(sketch, *found - 1)->kind == SPAN_CALL))
            *found = span + 1;
    }
    for (uint32_t i = 0; i < count; i++) {
        sites_of(sketch, outcome, i, sites);
        uint32_t spans[4];
        for (int k = 0; k < 4; k++)
            spans[k] = sites[k].op ? *(uint32_t *)idmap_get(&wanted, site_key(&sites[k])) - 1 : NO_SPAN;
        const uint32_t *pair = spans[0] != NO_SPAN && spans[1] != NO_SPAN ? spans : spans + 2;
        g_array_append_vals(sketch->pairs, &(SpanPair){pair[0], pair[1]}, 1);
        for (int k = 0; k < 2; k++)
            if (pair[k] != NO_SPAN)
                sketch->marks[pair[k]] |= MARK_FINDING | MARK_EXACT;
    }
    idmap_clear(&wanted, g_free);
}

// GPUs

static void draw_gpu(Sketch *sketch, uint32_t gpu, uint32_t *count) {
    *count += !sketch->drawn[gpu];
    sketch->drawn[gpu] = true;
}

// Those of the findings, some of the critical path's from its end, and then evenly spaced ones.
static void choose_gpus(Sketch *sketch, uint32_t most) {
    uint32_t gpus = sketch->run->topology.gpus, count = 0;
    g_autofree bool *active = g_new0(bool, gpus);
    for (uint32_t span = 0; span < sketch->timeline->spans->len; span++) {
        active[owner_of(sketch_span(sketch, span))] = true;
        if (sketch->marks[span] & MARK_FINDING)
            draw_gpu(sketch, owner_of(sketch_span(sketch, span)), &count);
    }
    const GArray *critical = sketch->timeline->critical;
    for (uint32_t i = critical->len; i-- && count < most / 2;)
        draw_gpu(sketch, owner_of(sketch_span(sketch, g_array_index(critical, uint32_t, i))), &count);
    g_autoptr(GArray) others = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t gpu = 0; gpu < gpus; gpu++)
        if (active[gpu] && !sketch->drawn[gpu])
            g_array_append_val(others, gpu);
    uint64_t room = MIN(others->len, most - MIN(count, most));
    for (uint64_t i = 0; i < room; i++)
        sketch->drawn[g_array_index(others, uint32_t, i * others->len / room)] = true;
}

// Tracks

// A stream or a thread, while its spans are dealt to tracks.
typedef struct {
    Queue busy, free; // of its tracks, by their last span's end, and by row. `minor` is the track
    uint32_t rows;
} Strand;

static void strand_free(void *data) {
    Strand *strand = data;
    queue_clear(&strand->busy);
    queue_clear(&strand->free);
    g_free(strand);
}

// The lowest track of the span's strand that is free, or NO_TRACK.
static uint32_t take_track(Sketch *sketch, IdMap *strands, uint32_t number, SketchLimits limits) {
    const TimeSpan *span = sketch_span(sketch, number);
    Name name = in_stream(span) ? span->site.op->stream : span->site.op->thread;
    Strand *strand = idmap_ensure(strands, id_pair(owner_of(span) << 1 | in_stream(span), name), sizeof(Strand));
    while (queue_peek(&strand->busy) && queue_peek(&strand->busy)->major <= (uint64_t)span->start) {
        uint64_t track = queue_pop(&strand->busy).minor;
        queue_push(&strand->free, (QueueEntry){track, track, NULL});
    }
    uint32_t track = sketch->tracks->len;
    if (queue_peek(&strand->free)) {
        track = (uint32_t)queue_pop(&strand->free).minor;
    } else if ((strand->rows < limits.rows && track < limits.tracks) || sketch->marks[number] & MARK_FINDING) {
        Track added = {owner_of(span),
                       !in_stream(span),
                       name,
                       strand->rows++,
                       g_array_new(false, false, sizeof number),
                       g_array_new(false, false, sizeof(Bar))};
        g_array_append_val(sketch->tracks, added);
    } else {
        return NO_TRACK;
    }
    queue_push(&strand->busy, (QueueEntry){(uint64_t)span->end, track, NULL});
    return track;
}

static int compare_tracks(const void *a, const void *b) {
    const Track *left = a, *right = b;
    const uint32_t keys[][2] = {{left->owner, right->owner},
                                {left->on_host, right->on_host},
                                {left->name, right->name},
                                {left->row, right->row}};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (keys[i][0] != keys[i][1])
            return keys[i][0] < keys[i][1] ? -1 : 1;
    return 0;
}

// A record, or a wait that did not have to, takes no time and is not drawn.
static bool shows(const Sketch *sketch, uint32_t number) {
    const TimeSpan *span = sketch_span(sketch, number);
    return sketch->drawn[owner_of(span)] &&
           (span->end > span->start || span_activity(span) < ACTIVITY_WAIT || sketch->marks[number] & MARK_FINDING);
}

static void deal_spans(Sketch *sketch, SketchLimits limits) {
    IdMap strands = {0};
    for (uint32_t span = 0; span < sketch->timeline->spans->len; span++) {
        sketch->track_of[span] = NO_TRACK;
        if (!shows(sketch, span))
            continue;
        uint32_t track = take_track(sketch, &strands, span, limits);
        if (track == NO_TRACK)
            sketch->left_out++;
        else
            g_array_append_val(track_at(sketch, track)->spans, span);
    }
    idmap_clear(&strands, strand_free);
    g_array_sort(sketch->tracks, compare_tracks);
    for (uint32_t track = 0; track < sketch->tracks->len; track++)
        for (uint32_t i = 0; i < track_at(sketch, track)->spans->len; i++)
            sketch->track_of[g_array_index(track_at(sketch, track)->spans, uint32_t, i)] = track;
}

// Bars

// Keeps the spans of a track that start around when this one does. Spans are numbered by start.
static void keep_around(Sketch *sketch, const Track *track, uint32_t span, uint32_t reach) {
    const uint32_t *spans = (const uint32_t *)track->spans->data;
    uint32_t low = 0;
    for (uint32_t high = track->spans->len; low < high;) {
        uint32_t middle = low + (high - low) / 2;
        if (spans[middle] < span)
            low = middle + 1;
        else
            high = middle;
    }
    for (uint32_t i = low - MIN(low, reach); i < MIN(low + reach, track->spans->len); i++)
        sketch->marks[spans[i]] |= MARK_EXACT;
}

static void mark_exact(Sketch *sketch) {
    const uint32_t *spans = (const uint32_t *)sketch->pairs->data;
    for (uint32_t t = 0; t < sketch->tracks->len; t++) {
        const Track *track = track_at(sketch, t);
        keep_around(sketch, track, 0, EXACT_AT_START);
        for (uint32_t i = 0; i < 2 * sketch->pairs->len; i++)
            if (spans[i] != NO_SPAN && owner_of(sketch_span(sketch, spans[i])) == track->owner)
                keep_around(sketch, track, spans[i], EXACT_AROUND_FINDING);
    }
}

// A bar is named after its longest span, and after a wait only if it has nothing else.
static void extend(const Sketch *sketch, Bar *bar, uint32_t number) {
    const TimeSpan *span = sketch_span(sketch, number), *named = sketch_span(sketch, bar->span);
    bool works = span_activity(span) != ACTIVITY_WAIT, worked = span_activity(named) != ACTIVITY_WAIT;
    if (works != worked ? works : span->end - span->start > named->end - named->start)
        bar->span = number;
    bar->end = sketch_span_end(sketch, number);
    bar->busy += works ? bar->end - span->start : 0;
    bar->count++;
    bar->critical |= sketch->marks[number] & MARK_CRITICAL;
}

// Returns how many bars a track has at this grain, not counting the exact ones. Adds them all to `bars`, if given.
static uint32_t merge(const Sketch *sketch, const Track *track, Picos grain, GArray *bars) {
    uint32_t count = 0;
    Picos began = 0;
    bool open = false;
    for (uint32_t i = 0; i < track->spans->len; i++) {
        uint32_t span = g_array_index(track->spans, uint32_t, i);
        bool exact = sketch->marks[span] & MARK_EXACT;
        if (!open || exact || sketch_span_end(sketch, span) - began >= grain) {
            count += !exact;
            began = sketch_span(sketch, span)->start;
            if (bars)
                g_array_append_vals(bars, &(Bar){.start = began, .span = span}, 1);
        }
        open = !exact;
        if (bars)
            extend(sketch, &g_array_index(bars, Bar, bars->len - 1), span);
    }
    return count;
}

// Keeps every op in the streams of a GPU, if they are few enough, so that there is one to zoom into.
static bool keep_whole(Sketch *sketch, uint32_t gpu, uint32_t most) {
    uint64_t count = 0;
    const Track *first = track_at(sketch, 0), *last = track_at(sketch, sketch->tracks->len - 1);
    for (const Track *track = first; track <= last; track++)
        count += track->owner == gpu && !track->on_host ? track->spans->len : 0;
    for (const Track *track = first; track <= last && count <= most; track++)
        if (track->owner == gpu && !track->on_host)
            keep_around(sketch, track, 0, track->spans->len);
    return count && count <= most;
}

static uint64_t count_bars(const Sketch *sketch, Picos grain) {
    uint64_t count = 0;
    for (uint32_t track = 0; track < sketch->tracks->len; track++)
        count += merge(sketch, track_at(sketch, track), grain, NULL);
    return count;
}

static void make_bars(Sketch *sketch, uint32_t most) {
    if (count_bars(sketch, 0) > most) {
        uint32_t gpu = track_at(sketch, 0)->owner;
        sketch->whole_gpu = keep_whole(sketch, gpu, most) ? gpu : NO_RANK;
        sketch->grain = sketch->end / MAX(most, 1) + 1;
        while (sketch->grain <= sketch->end && count_bars(sketch, sketch->grain) > most)
            sketch->grain *= 2;
    }
    for (uint32_t track = 0; track < sketch->tracks->len; track++)
        merge(sketch, track_at(sketch, track), sketch->grain, track_at(sketch, track)->bars);
}

static void track_clear(void *data) {
    g_array_unref(((Track *)data)->spans);
    g_array_unref(((Track *)data)->bars);
}

Sketch sketch_new(const SkewRun *run, const Outcome *outcome, SketchLimits limits) {
    const Picos least = 1000000;
    const Timeline *timeline = &outcome->timeline;
    Picos time = outcome->summary.time;
    // In a run that hangs, hosts go on calling after the last op that could start.
    if (timeline->spans->len)
        time = MAX(time, g_array_index(timeline->spans, TimeSpan, timeline->spans->len - 1).start);
    Sketch sketch = {.run = run,
                     .timeline = timeline,
                     .end = outcome->summary.finished ? time : time + MAX(time / 5, least),
                     .drawn = g_new0(bool, run->topology.gpus),
                     .tracks = g_array_new(false, false, sizeof(Track)),
                     .pairs = g_array_new(false, false, sizeof(SpanPair)),
                     .track_of = g_new(uint32_t, timeline->spans->len),
                     .marks = g_new0(uint8_t, timeline->spans->len)};
    g_array_set_clear_func(sketch.tracks, track_clear);
    for (uint32_t i = 0; i < timeline->critical->len; i++)
        sketch.marks[g_array_index(timeline->critical, uint32_t, i)] |= MARK_CRITICAL;
    find_pairs(&sketch, outcome);
    choose_gpus(&sketch, limits.gpus);
    deal_spans(&sketch, limits);
    mark_exact(&sketch);
    make_bars(&sketch, limits.bars);
    return sketch;
}

void sketch_clear(Sketch *sketch) {
    g_array_unref(sketch->tracks);
    g_array_unref(sketch->pairs);
    g_free(sketch->drawn);
    g_free(sketch->track_of);
    g_free(sketch->marks);
}
