#include "sim/report/timeline_view.h"

#include "sim/base/queue.h"
#include "sim/base/search.h"
#include "sim/check/causes.h"

enum { MARK_CRITICAL = 1, MARK_FINDING = 2, MARK_EXACT = 4 };
enum { EXACT_AT_START = 24, EXACT_AROUND_FINDING = 12 };

static Track *track_at(const TimelineView *view, uint32_t track) {
    return &g_array_index(view->tracks, Track, track);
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

static bool same_op(const Site *a, const Site *b) {
    return a->op == b->op && a->rank == b->rank;
}

// The two sites where the race came closest, if those are the finding's own ops, and then the two that it names.
static void sites_of(const TimelineView *view, const Outcome *outcome, uint32_t index, Site sites[4]) {
    const Finding *finding = g_array_index(view->run->check->findings, Reported, index).finding;
    Margin margin = index < outcome->margins->len ? g_array_index(outcome->margins, Margin, index) : (Margin){0};
    bool named = same_op(&margin.closest.earlier, &finding->first) && same_op(&margin.closest.later, &finding->second);
    sites[0] = named ? margin.closest.earlier : finding->first;
    sites[1] = named ? margin.closest.later : finding->second;
    sites[2] = finding->first;
    sites[3] = finding->second;
}

static void find_pairs(TimelineView *view, const Outcome *outcome) {
    g_auto(Causes) causes = causes_find(view->run->check, view->run->check->findings);
    uint32_t count = MIN(causes.all->len, MOST_FINDINGS_DRAWN);
    IdMap wanted = {0}; // to its span plus 1
    Site sites[4];
    for (uint32_t i = 0; i < count; i++) {
        sites_of(view, outcome, causes_at(&causes, i)->leader, sites);
        for (int k = 0; k < 4; k++)
            idmap_ensure(&wanted, site_key(&sites[k]), sizeof(uint32_t));
    }
    for (uint32_t span = 0; count && span < view->timeline->spans->len; span++) {
        uint32_t *found = idmap_get(&wanted, site_key(&timeline_view_span(view, span)->site));
        if (found && (!*found || timeline_view_span(view, *found - 1)->kind == SPAN_CALL))
            *found = span + 1;
    }
    for (uint32_t i = 0; i < count; i++) {
        sites_of(view, outcome, causes_at(&causes, i)->leader, sites);
        uint32_t spans[4];
        for (int k = 0; k < 4; k++)
            spans[k] = sites[k].op ? *(uint32_t *)idmap_get(&wanted, site_key(&sites[k])) - 1 : NO_SPAN;
        const uint32_t *pair = spans[0] != NO_SPAN && spans[1] != NO_SPAN ? spans : spans + 2;
        g_array_append_vals(view->pairs, &(SpanPair){pair[0], pair[1], causes_at(&causes, i)->leader}, 1);
        for (int k = 0; k < 2; k++)
            if (pair[k] != NO_SPAN)
                view->marks[pair[k]] |= MARK_FINDING | MARK_EXACT;
    }
    idmap_clear(&wanted, g_free);
}

// GPUs

static void draw_gpu(TimelineView *view, uint32_t gpu, uint32_t *count) {
    *count += !view->drawn[gpu];
    view->drawn[gpu] = true;
}

// The ranks that a deadlock or a mismatch waits for in vain, and those whose ops it lists. A straggler is of that kind
// too.
static void draw_culprits(TimelineView *view, uint32_t most, uint32_t *count) {
    const Plan *plan = view->run->check->plan;
    for (uint32_t i = 0; i < view->pairs->len; i++) {
        const Finding *finding =
            g_array_index(view->run->check->findings, Reported, g_array_index(view->pairs, SpanPair, i).finding)
                .finding;
        for (uint32_t k = 0; finding->absent && k < finding->absent->len && *count < most; k++)
            draw_gpu(view, g_array_index(finding->absent, uint32_t, k), count);
        for (uint32_t k = 0; finding->ops && k < finding->ops->len && *count < most; k++)
            draw_gpu(view, g_array_index(finding->ops, FindingOp, k).site.rank, count);
    }
    if (plan->program->recorded && plan->program->recorded->straggler < plan->ranks)
        draw_gpu(view, plan->program->recorded->straggler, count);
}

// Those of the findings, some of the critical path's from its end, and then evenly spaced ones.
static void choose_gpus(TimelineView *view, uint32_t most) {
    uint32_t gpus = view->run->topology.gpus, count = 0;
    g_autofree bool *active = g_new0(bool, gpus);
    for (uint32_t span = 0; span < view->timeline->spans->len; span++) {
        active[owner_of(timeline_view_span(view, span))] = true;
        if (view->marks[span] & MARK_FINDING)
            draw_gpu(view, owner_of(timeline_view_span(view, span)), &count);
    }
    draw_culprits(view, most, &count);
    const GArray *critical = view->timeline->critical;
    for (uint32_t i = critical->len; i-- && count < most / 2;)
        draw_gpu(view, owner_of(timeline_view_span(view, g_array_index(critical, uint32_t, i))), &count);
    g_autoptr(GArray) others = g_array_new(false, false, sizeof(uint32_t));
    for (uint32_t gpu = 0; gpu < gpus; gpu++)
        if (active[gpu] && !view->drawn[gpu])
            g_array_append_val(others, gpu);
    uint64_t room = MIN(others->len, most - MIN(count, most));
    for (uint64_t i = 0; i < room; i++)
        view->drawn[g_array_index(others, uint32_t, i * others->len / room)] = true;
}

// Tracks

// A stream or a thread, while its spans are dealt to tracks.
typedef struct {
    Queue busy, free; // of its tracks, by their last span's end, and by row. `minor` is the track
    uint32_t rows;
} TrackGroup;

static void track_group_free(void *data) {
    TrackGroup *group = data;
    queue_clear(&group->busy);
    queue_clear(&group->free);
    g_free(group);
}

// The lowest track of the span's stream or thread that is free, or NO_TRACK.
static uint32_t take_track(TimelineView *view, IdMap *groups, uint32_t number, TimelineViewLimits limits) {
    const TimeSpan *span = timeline_view_span(view, number);
    Name name = in_stream(span) ? span->site.op->stream : span->site.op->thread;
    TrackGroup *group = idmap_ensure(groups, id_pair(owner_of(span) << 1 | in_stream(span), name), sizeof(TrackGroup));
    while (queue_peek(&group->busy) && queue_peek(&group->busy)->major <= (uint64_t)span->start) {
        uint64_t track = queue_pop(&group->busy).minor;
        queue_push(&group->free, (QueueEntry){track, track, NULL});
    }
    uint32_t track = view->tracks->len;
    if (queue_peek(&group->free)) {
        track = (uint32_t)queue_pop(&group->free).minor;
    } else if ((group->rows < limits.rows && track < limits.tracks) || view->marks[number] & MARK_FINDING) {
        Track added = {owner_of(span),
                       !in_stream(span),
                       name,
                       group->rows++,
                       g_array_new(false, false, sizeof number),
                       g_array_new(false, false, sizeof(Bar))};
        g_array_append_val(view->tracks, added);
    } else {
        return NO_TRACK;
    }
    queue_push(&group->busy, (QueueEntry){(uint64_t)span->end, track, NULL});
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
static bool shows(const TimelineView *view, uint32_t number) {
    const TimeSpan *span = timeline_view_span(view, number);
    return view->drawn[owner_of(span)] &&
           (span->end > span->start || span_activity(span) < ACTIVITY_WAIT || view->marks[number] & MARK_FINDING);
}

static void deal_spans(TimelineView *view, TimelineViewLimits limits) {
    IdMap groups = {0};
    for (uint32_t span = 0; span < view->timeline->spans->len; span++) {
        view->track_of[span] = NO_TRACK;
        if (!shows(view, span))
            continue;
        uint32_t track = take_track(view, &groups, span, limits);
        if (track == NO_TRACK)
            view->left_out++;
        else
            g_array_append_val(track_at(view, track)->spans, span);
    }
    idmap_clear(&groups, track_group_free);
    g_array_sort(view->tracks, compare_tracks);
    for (uint32_t track = 0; track < view->tracks->len; track++)
        for (uint32_t i = 0; i < track_at(view, track)->spans->len; i++)
            view->track_of[g_array_index(track_at(view, track)->spans, uint32_t, i)] = track;
}

// Bars

// Keeps the spans of a track that start around when this one does. Spans are numbered by start.
static void keep_around(TimelineView *view, const Track *track, uint32_t span, uint32_t reach) {
    const uint32_t *spans = (const uint32_t *)track->spans->data;
    uint32_t at = PARTITION_POINT(i, track->spans->len, spans[i] < span);
    for (uint32_t i = at - MIN(at, reach); i < MIN(at + reach, track->spans->len); i++)
        view->marks[spans[i]] |= MARK_EXACT;
}

static void mark_exact(TimelineView *view) {
    for (uint32_t t = 0; t < view->tracks->len; t++) {
        const Track *track = track_at(view, t);
        keep_around(view, track, 0, EXACT_AT_START);
        for (uint32_t i = 0; i < 2 * view->pairs->len; i++) {
            const SpanPair *pair = &g_array_index(view->pairs, SpanPair, i / 2);
            uint32_t span = i % 2 ? pair->second : pair->first;
            if (span != NO_SPAN && owner_of(timeline_view_span(view, span)) == track->owner)
                keep_around(view, track, span, EXACT_AROUND_FINDING);
        }
    }
}

// A bar is named after its longest span, and after a wait only if it has nothing else.
static void extend(const TimelineView *view, Bar *bar, uint32_t number) {
    const TimeSpan *span = timeline_view_span(view, number), *named = timeline_view_span(view, bar->span);
    bool works = span_activity(span) != ACTIVITY_WAIT, worked = span_activity(named) != ACTIVITY_WAIT;
    if (works != worked ? works : span->end - span->start > named->end - named->start)
        bar->span = number;
    bar->end = timeline_view_span_end(view, number);
    bar->busy += works ? bar->end - span->start : 0;
    bar->count++;
    bar->critical |= view->marks[number] & MARK_CRITICAL;
}

// Returns how many bars a track has at this grain, not counting the exact ones. Adds them all to `bars`, if given.
static uint32_t merge(const TimelineView *view, const Track *track, Picos grain, GArray *bars) {
    uint32_t count = 0;
    Picos began = 0;
    bool open = false;
    for (uint32_t i = 0; i < track->spans->len; i++) {
        uint32_t span = g_array_index(track->spans, uint32_t, i);
        bool exact = view->marks[span] & MARK_EXACT;
        if (!open || exact || timeline_view_span_end(view, span) - began >= grain) {
            count += !exact;
            began = timeline_view_span(view, span)->start;
            if (bars)
                g_array_append_vals(bars, &(Bar){.start = began, .span = span}, 1);
        }
        open = !exact;
        if (bars)
            extend(view, &g_array_index(bars, Bar, bars->len - 1), span);
    }
    return count;
}

// Keeps every op in the streams of a GPU, if they are few enough, so that there is one to zoom into.
static bool keep_whole(TimelineView *view, uint32_t gpu, uint32_t most) {
    uint64_t count = 0;
    const Track *first = track_at(view, 0), *last = track_at(view, view->tracks->len - 1);
    for (const Track *track = first; track <= last; track++)
        count += track->owner == gpu && !track->on_host ? track->spans->len : 0;
    for (const Track *track = first; track <= last && count <= most; track++)
        if (track->owner == gpu && !track->on_host)
            keep_around(view, track, 0, track->spans->len);
    return count && count <= most;
}

static uint64_t count_bars(const TimelineView *view, Picos grain) {
    uint64_t count = 0;
    for (uint32_t track = 0; track < view->tracks->len; track++)
        count += merge(view, track_at(view, track), grain, NULL);
    return count;
}

static void make_bars(TimelineView *view, uint32_t most) {
    if (count_bars(view, 0) > most) {
        uint32_t gpu = track_at(view, 0)->owner;
        view->whole_gpu = keep_whole(view, gpu, most) ? gpu : NO_RANK;
        view->grain = view->end / MAX(most, 1) + 1;
        while (view->grain <= view->end && count_bars(view, view->grain) > most)
            view->grain *= 2;
    }
    for (uint32_t track = 0; track < view->tracks->len; track++)
        merge(view, track_at(view, track), view->grain, track_at(view, track)->bars);
}

static void track_clear(void *data) {
    g_array_unref(((Track *)data)->spans);
    g_array_unref(((Track *)data)->bars);
}

TimelineView timeline_view_new(const SkewRun *run, const Outcome *outcome, TimelineViewLimits limits) {
    const Picos least = 1000000;
    const Timeline *timeline = &outcome->timeline;
    Picos time = outcome->summary.time;
    // In a run that hangs, hosts go on calling after the last op that could start.
    if (timeline->spans->len)
        time = MAX(time, g_array_index(timeline->spans, TimeSpan, timeline->spans->len - 1).start);
    TimelineView view = {.run = run,
                         .timeline = timeline,
                         .end = outcome->summary.finished ? time : time + MAX(time / 5, least),
                         .drawn = g_new0(bool, run->topology.gpus),
                         .tracks = g_array_new(false, false, sizeof(Track)),
                         .pairs = g_array_new(false, false, sizeof(SpanPair)),
                         .track_of = g_new(uint32_t, timeline->spans->len),
                         .marks = g_new0(uint8_t, timeline->spans->len)};
    g_array_set_clear_func(view.tracks, track_clear);
    for (uint32_t i = 0; i < timeline->critical->len; i++)
        view.marks[g_array_index(timeline->critical, uint32_t, i)] |= MARK_CRITICAL;
    find_pairs(&view, outcome);
    choose_gpus(&view, limits.gpus);
    deal_spans(&view, limits);
    mark_exact(&view);
    make_bars(&view, limits.bars);
    return view;
}

void timeline_view_clear(TimelineView *view) {
    g_array_unref(view->tracks);
    g_array_unref(view->pairs);
    g_free(view->drawn);
    g_free(view->track_of);
    g_free(view->marks);
}
