// The critical path and the timeline.
#include "sim/engine/run.h"
#include "tests/support/support.h"
#include "tests/twin/generate.h"
#include "tests/twin/seeds.h"

static double spent_on(const SkewRun *run, const char *kind, const char *name) {
    SkewCritical part;
    for (size_t i = 0; skew_run_critical(run, i, &part); i++)
        if (g_str_equal(part.kind, kind) && (!name || g_str_equal(part.name, name)))
            return part.time_us;
    return 0;
}

static SkewRun *run_of(const SkewTrace *trace, const char *settings, SkewRunOptions options) {
    g_autoptr(SkewSystem) system = test_system(NULL, settings);
    g_autoptr(GError) error = NULL;
    options.critical_path = true;
    SkewRun *run = skew_run(trace, system, &options, &error);
    g_assert_no_error(error);
    return run;
}

#define OVERLAP                                                                                                        \
    "{'skew':1,'ranks':4}|{'op':'repeat','count':3000}|"                                                               \
    "{'op':'kernel','name':'slow','us':100,'rank':2}|{'op':'record','event':'e'}|"                                     \
    "{'op':'wait','event':'e','stream':'comm'}|{'op':'all_reduce','name':'grad','bytes':8000000,'stream':'comm'}|"     \
    "{'op':'kernel','name':'beside','us':300}|{'op':'record','event':'f','stream':'comm'}|"                            \
    "{'op':'wait','event':'f'}|{'op':'end'}"

static void test_follows_what_binds(void) {
    g_autoptr(SkewTrace) trace = test_trace(OVERLAP);
    g_autoptr(SkewRun) fast = run_of(trace, "", (SkewRunOptions){0});
    assert_near(spent_on(fast, "gpu", "slow"), 3000 * 100, 1e-9);
    assert_near(spent_on(fast, "gpu", "beside"), 3000 * 300, 1e-9);
    g_assert_cmpfloat(spent_on(fast, "transfer", "grad"), ==, 0);

    g_autoptr(SkewRun) slow = run_of(trace, "nvlink.gb_per_s=10", (SkewRunOptions){0});
    SkewCritical longest;
    g_assert_true(skew_run_critical(slow, 0, &longest));
    g_assert_cmpstr(longest.name, ==, "grad");
    g_assert_cmpstr(longest.link, ==, "nvlink");
    g_assert_cmpuint(longest.line, ==, 6);
    assert_near(spent_on(slow, "gpu", "slow"), 3000 * 100, 1e-9);
    g_assert_cmpfloat(spent_on(slow, "gpu", "beside"), ==, 0);
}

static void test_host_bound(void) {
    g_autoptr(SkewTrace) trace =
        test_trace("{'skew':1,'ranks':2}|{'op':'repeat','count':10}|{'op':'host','name':'load','us':500}|"
                   "{'op':'kernel','name':'k','us':20}|{'op':'end'}|{'op':'device_sync'}");
    g_autoptr(SkewRun) run = run_of(trace, "", (SkewRunOptions){0});
    assert_near(spent_on(run, "host", "load"), 5000, 1e-9);
    assert_near(spent_on(run, "gpu", "k"), 20, 1e-9);
    g_assert_cmpfloat(spent_on(run, "call", NULL), >, 0);
    g_assert_cmpfloat(spent_on(run, "wake", NULL), >, 0);
}

static SkewRun *run_random(uint64_t seed, const SkewTrace *trace, const SkewSystem *system, bool tidy_always) {
    SkewRunOptions options = {.jitter = seed % 2 ? 0.3 : 0,
                              .seed = seed,
                              .by_step = seed % 5 == 0,
                              .critical_path = true,
                              .timeline = seed % 3};
    SkewRun *run = run_prepare(trace, system, &options, NULL);
    g_assert_nonnull(run);
    run->simulation.tidy_always = tidy_always;
    g_assert_true(run_simulate(run, NULL));
    return run;
}

static bool same_path(const Outcome *a, const Outcome *b) {
    bool same = a->path->len == b->path->len && a->timeline.critical->len == b->timeline.critical->len;
    for (uint32_t i = 0; same && i < a->path->len; i++) {
        PathSegment left = g_array_index(a->path, PathSegment, i), right = g_array_index(b->path, PathSegment, i);
        same = left.time == right.time && left.op == right.op && left.spent == right.spent;
    }
    return same;
}

static void test_adds_up_however_tidied(void) {
    g_autoptr(SkewSystem) system = test_system(NULL, "");
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 100); seed++) {
        g_autofree char *text = random_trace(seed, RANDOM_ALL | RANDOM_LARGE);
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_autoptr(SkewRun) usual = run_random(seed, trace, system, false), tidy = run_random(seed, trace, system, true);
        Picos sum = 0;
        for (uint32_t i = 0; i < usual->outcome.path->len; i++)
            sum += g_array_index(usual->outcome.path, PathSegment, i).time;
        if (sum != usual->outcome.summary.time)
            seeds_fail(seed, text, "the critical path does not add up to the time");
        if (!same_path(&usual->outcome, &tidy->outcome))
            seeds_fail(seed, text, "tidying changes the critical path");
    }
}

static const TimeSpan *span_at(const SkewRun *run, uint32_t number) {
    return &g_array_index(run->outcome.timeline.spans, TimeSpan, number);
}

static uint32_t find_span(const SkewRun *run, uint32_t line, uint32_t rank, SpanKind kind) {
    for (uint32_t i = 0; i < run->outcome.timeline.spans->len; i++)
        if (span_at(run, i)->site.op->line == line && span_at(run, i)->site.rank == rank &&
            span_at(run, i)->kind == kind)
            return i;
    g_assert_not_reached();
}

static void test_timeline(void) {
    g_autoptr(SkewTrace) trace =
        test_trace("{'skew':1,'ranks':2}|{'op':'kernel','us':900,'rank':1}|{'op':'all_reduce','bytes':64000000}|"
                   "{'op':'record','event':'e'}|{'op':'wait','event':'e','stream':'s'}|"
                   "{'op':'kernel','us':50,'stream':'s'}|{'op':'device_sync'}");
    g_autoptr(SkewRun) run = run_of(trace, "", (SkewRunOptions){.timeline = true});
    const Timeline *timeline = &run->outcome.timeline;
    uint32_t late = find_span(run, 2, 1, SPAN_STREAM), last_member = find_span(run, 3, 1, SPAN_STREAM);
    g_assert_cmpint(span_at(run, late)->end - span_at(run, late)->start, ==, picos_from_us(900));
    g_assert_cmpuint(span_at(run, late)->started_by, ==, find_span(run, 2, 1, SPAN_CALL));
    g_assert_cmpuint(span_at(run, late)->ended_by, ==, late);
    g_assert_cmpuint(span_at(run, find_span(run, 3, 0, SPAN_STREAM))->ended_by, ==, last_member);
    g_assert_cmpuint(span_at(run, find_span(run, 6, 0, SPAN_STREAM))->started_by, ==, last_member);
    g_assert_cmpuint(span_at(run, find_span(run, 7, 0, SPAN_BLOCK))->ended_by, ==, find_span(run, 6, 0, SPAN_STREAM));
    g_assert_cmpuint(timeline->critical->len, ==, 5);
    g_assert_cmpuint(g_array_index(timeline->critical, uint32_t, 1), ==, late);
    g_assert_cmpuint(g_array_index(timeline->critical, uint32_t, 2), ==, last_member);

    double loaded = 0, used = 0;
    for (uint32_t i = 0; i < timeline->loads->len; i++)
        loaded += g_array_index(timeline->loads, LinkLoad, i).bytes;
    for (uint32_t i = 0; i < run->outcome.links->len; i++)
        used += g_array_index(run->outcome.links, LinkUse, i).bytes;
    assert_near(loaded, used, 1e-9);
}

static void test_reported(void) {
    g_auto(Ran) ran = test_skew("run traces/latent-race.jsonl --set nvlink.gb_per_s=50");
    assert_contains(ran.out, "critical path: ");
    g_autoptr(cJSON) json = test_skew_json(1, "run traces/latent-race.jsonl --set nvlink.gb_per_s=50 --json");
    const cJSON *longest = cJSON_GetObjectItem(json, "critical_path")->child;
    g_assert_cmpstr(cJSON_GetStringValue(cJSON_GetObjectItem(longest, "name")), ==, "reduce");
    g_assert_cmpfloat(test_number(longest, "share"), >, 0.9);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/path/follows-what-binds", test_follows_what_binds);
    g_test_add_func("/path/host-bound", test_host_bound);
    g_test_add_func("/path/adds-up-however-tidied", test_adds_up_however_tidied);
    g_test_add_func("/path/timeline", test_timeline);
    g_test_add_func("/path/reported", test_reported);
    return g_test_run();
}
