// The whole backend but for its CUDA calls, on a stand-in that really runs streams side by side: a clean trace never
// goes wrong, and a witness makes a race do so.
#include "tests/hw/rig.h"
#include "tests/twin/generate.h"
#include "tests/twin/seeds.h"

#include <glob.h>
#include <string.h>

#define CASES SOURCE_DIR "/tests/data/cases/"
#define CALLS SOURCE_DIR "/tools/hw/traces/calls.jsonl"

static void stays_right(const SkewTrace *trace, uint32_t devices, const char *what) {
    g_auto(Rig) rig = rig_new(trace, devices, NULL);
    if (rig_run(&rig, 1))
        g_error("on %u devices, %s in:\n%s", devices, g_array_index(rig.result->incidents, ObservedFault, 0).message,
                what);
}

// With the search for a stretch, so that a busy machine only takes longer.
static void goes_wrong(const SkewTrace *trace, const char *path) {
    g_autoptr(SkewSystem) system = test_system(NULL, "");
    g_autoptr(SkewExplore) explore = skew_explore(trace, system, NULL, NULL);
    g_auto(Rig) rig = rig_new(trace, 1, skew_explore_best_witness(explore));
    if (!rig_run(&rig, 0))
        g_error("its witness does not make %s go wrong", path);
}

// The stand-in has no dependent launch, and waits for a pageable upload. A read that comes before a second copy of the
// same data sees nothing wrong.
static bool is_beyond_stand_in(const char *path) {
    return strstr(path, "dependent-launch") || strstr(path, "blocking-copy") || strstr(path, "stale-flag");
}

static void test_cases(void) {
    glob_t found;
    g_assert_cmpint(glob(CASES "*/*.jsonl", 0, NULL, &found), ==, 0);
    uint32_t clean = 0, forced = 0;
    for (char **path = found.gl_pathv; *path; path++) {
        if (strstr(*path, "xla-19555") && !strstr(*path, "events-both") && !strstr(*path, "no-sync"))
            continue;
        g_autoptr(SkewTrace) trace = skew_trace_open(*path, NULL, NULL);
        g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
        if (skew_check_verdict(check) == SKEW_CLEAN) {
            stays_right(trace, 1 + clean++ % 2, *path);
        } else if (findings_gravest(check->all, true) == FINDING_RACE && !is_beyond_stand_in(*path)) {
            goes_wrong(trace, *path);
            forced++;
        }
    }
    g_assert_cmpuint(clean, >, 30);
    g_assert_cmpuint(forced, >, 25);
    globfree(&found);
}

static void test_every_call(void) {
    g_autoptr(SkewTrace) trace = skew_trace_open(CALLS, NULL, NULL);
    stays_right(trace, 1, CALLS);
    stays_right(trace, 2, CALLS);
}

static bool may_hang(const SkewCheck *check) {
    for (size_t i = 0; skew_check_warning(check, i); i++)
        if (g_str_equal(skew_check_warning(check, i)->kind, FINDING_NAMES[WARNING_AMBIGUOUS_RECORD]))
            return true;
    return false;
}

// It refuses what real hardware cannot do, such as a kernel on pageable memory.
static void test_random(void) {
    uint64_t ran = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 250); seed++) {
        unsigned features = RANDOM_ALL & ~(RANDOM_FAULTS | RANDOM_WIDE | RANDOM_GUESSES);
        g_autofree char *text = random_trace(seed, features | (seed % 2 ? RANDOM_CAREFUL : 0));
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_auto(Rig) rig = rig_new(trace, 1 + seed / 2 % 6, NULL);
        if (!rig.script || rig.check->verdict != SKEW_CLEAN || rig.check->interleaves || may_hang(rig.check))
            continue;

        g_test_message("seed %u", (unsigned)seed);
        if (rig_run(&rig, 1))
            seeds_fail(seed, text, g_array_index(rig.result->incidents, ObservedFault, 0).message);
        ran++;
    }
    g_assert_cmpuint(ran, >, seeds_count(250) / 5);
}

// Each has an odd size, a root that is not first, and members out of order. The last kernel must know all it reads.
static void test_ring(void) {
    const char *const ops[] = {"'all_reduce','src':'a','dst':'a'",
                               "'all_gather','src':{'buf':'a','bytes':70004},'dst':'b'",
                               "'reduce_scatter','src':'a','dst':{'buf':'b','bytes':70004}",
                               "'all_to_all','src':'a','dst':'b'",
                               "'broadcast','src':'a','dst':'b','root':1",
                               "'reduce','src':'a','dst':'b','root':0"};
    for (size_t i = 0; i < G_N_ELEMENTS(ops); i++) {
        g_autofree char *text = g_strdup_printf(
            "{'skew':1,'ranks':3}|{'op':'comm','comm':'c','ranks':[2,0,1]}|{'op':'alloc','buf':'a','bytes':210012}|"
            "{'op':'alloc','buf':'b','bytes':210012}|{'op':'kernel','us':1,'writes':[{'buf':'a','offset':66000,'bytes':"
            "80000}]}|"
            "{'comm':'c','op':%s}|{'op':'kernel','us':1,'reads':['a','b']}",
            ops[i]);
        g_autoptr(SkewTrace) trace = test_trace(text);
        g_auto(Rig) rig = rig_new(trace, 3, NULL);
        g_assert_false(rig_run(&rig, 1));
        g_assert_cmpuint(rig.script->unchecked, ==, 0);
    }
}

static void is_forced(const char *text, const char *delay, const char *incident) {
    g_autoptr(SkewTrace) trace = test_trace(text);
    g_autofree char *quoted = g_strdup_printf("{'skew_witness':1,'delays':[%s]}", delay), *file = test_text(quoted);
    g_autoptr(SkewDelays) witness = delays_parse(file, "witness", NULL);
    g_auto(Rig) rig = rig_new(trace, 1, witness);
    g_assert_true(rig_run(&rig, 0) == (incident != NULL));
    if (incident)
        assert_contains(g_array_index(rig.result->incidents, ObservedFault, 0).message, incident);
}

#define TWO "{'skew':1,'ranks':2}|{'op':'alloc','buf':'x','bytes':1024}|"

// In reference order rank 0's kernel reads the sum before rank 1 has begun the collective.
static void test_reader_before_partner(void) {
    is_forced(
        TWO
        "{'op':'all_reduce','rank':0,'stream':'s','src':'x','dst':'x'}|{'op':'kernel','rank':0,'us':1,'reads':['x']}|"
        "{'op':'kernel','rank':1,'us':1,'writes':['x']}|{'op':'all_reduce','rank':1,'src':'x','dst':'x'}",
        "{'line':6,'at':'call','us':1}", "not the data of all_reduce (line 3, rank 0)");
}

// Each delay puts one reader's last launch before a writer.
static void test_signals_in_graphs(void) {
#define GRAPH(wait)                                                                                                    \
    TWO "{'op':'capture_begin','stream':'s','graph':'g'}|{'op':'kernel','stream':'s','name':'push','us':1,'writes':[{" \
        "'buf':'x','gpu':'+1'}]}|"                                                                                     \
        "{'op':'signal','stream':'s','flag':'f','peer':'+1'}|" wait                                                    \
        "|{'op':'kernel','stream':'s','name':'use','us':1,'reads':['x']}|"                                             \
        "{'op':'capture_end','stream':'s'}|{'op':'repeat','count':3}|{'op':'graph_launch','stream':'s','graph':'g'}|{" \
        "'op':'device_sync'}|{'op':'barrier'}|{'op':'end'}"
    const char *delay = "{'line':4,'rank':1,'launch_line':10,'launch_iteration':2,'at':'start','us':5000}";
    is_forced(GRAPH("{'op':'wait_signal','stream':'s','flag':'f','peer':'-1'}"), delay, NULL);
    is_forced(GRAPH("{'op':'record','stream':'s','event':'e'}"), delay, "use (line 7, rank");
}

static void test_lifetimes(void) {
    is_forced(
        "{'skew':1,'ranks':1}|{'op':'alloc','stream':'a','buf':'x','bytes':64}|{'op':'memset','stream':'b','dst':'x'}",
        "", "uses 'x' of GPU 0 before it is allocated");
    is_forced("{'skew':1,'ranks':1}|{'op':'alloc','buf':'x','bytes':64,'space':'pinned'}|"
              "{'op':'kernel','us':1,'reads':['x']}|{'op':'free','buf':'x'}",
              "", "uses 'x' of GPU 0 after it is freed");
}

// A device sync of one rank must not wait for another's work, though they share the device.
static void test_ranks_stay_apart(void) {
    is_forced(TWO "{'op':'kernel','rank':0,'us':1,'writes':['x']}|{'op':'barrier'}|{'op':'device_sync','rank':1}|"
                  "{'op':'kernel','rank':1,'us':1,'reads':[{'buf':'x','gpu':0}]}",
              "", "reads 'x' of GPU 0");
}

static void test_stream_changes(void) {
    is_forced(
        "{'skew':1,'ranks':1}|{'op':'alloc','buf':'x','bytes':64}|{'op':'kernel','stream':'s','us':1,'writes':['x']}|"
        "{'op':'stream','stream':'s','blocking':true}|{'op':'kernel','us':1,'reads':['x']}",
        "{'line':3,'at':'end','us':5000}", NULL);
}

static void test_long_and_bare(void) {
    g_autoptr(SkewTrace) trace = test_trace(
        TWO "{'op':'memset','bytes':64}|{'op':'memcpy','bytes':64,'direction':'host_to_device','call_us':50}|"
            "{'op':'memcpy','bytes':64,'direction':'device_to_peer'}|{'op':'repeat','count':600}|"
            "{'op':'kernel','us':0,'reads':['x'],'writes':['x']}|{'op':'end'}");
    g_auto(Rig) rig = rig_new(trace, 1, NULL);
    g_assert_false(rig_run(&rig, 1));
    const Work works[] = {WORK_MEMSET, WORK_PINNED_COPY, WORK_PEER_COPY, WORK_KERNEL};
    for (uint32_t i = 0; i < 8; i++) {
        const MeasuredOp *op = &g_array_index(rig.result->ops, MeasuredOp, i);
        g_assert_cmpuint(op->work, ==, works[i / 2]);
        g_assert_cmpuint(op->count, ==, i < 6 ? 1 : 600);
        g_assert_cmpuint(op->bytes, ==, i < 6 ? 64 : 0);
    }
}

static void test_refusals(void) {
    const char *const refused[][2] = {
        {"{'op':'host','us':1,'reads':['x']}", "is device memory"},
        {"{'op':'alloc','buf':'p','bytes':8,'space':'pageable'}|{'op':'kernel','us':1,'reads':['p']}", "is pageable"},
        {"{'op':'alloc','buf':'p','bytes':8,'space':'pageable'}|{'op':'memset','dst':'p'}", "out of this GPU's reach"},
        {"{'op':'memcpy','src':{'buf':'x','bytes':4,'stride':8,'count':2},'dst':{'buf':'x','offset':64,'bytes':2,'"
         "stride':8,'count':4}}",
         "no CUDA copy"},
        {"{'op':'memcpy','src':{'buf':'x','bytes':8},'dst':{'buf':'x','offset':4,'bytes':8}}", "overlap"},
        {"{'op':'group_start'}|{'op':'repeat','count':5000}|{'op':'all_reduce','bytes':4}|{'op':'end'}|{'op':'group_"
         "end'}",
         "split this one"},
        {"{'op':'repeat','count':600000}|{'op':'record','event':'e'}|{'op':'end'}", "at most 1,000,000 ops"},
        {"{'op':'alloc','buf':'y','bytes':1e9}|{'op':'memset','dst':{'buf':'y','bytes':1}}",
         ":3: with this, the buffers need more"}};
    for (size_t i = 0; i < G_N_ELEMENTS(refused); i++) {
        g_autofree char *text = g_strconcat(TWO, refused[i][0], NULL);
        g_autoptr(SkewTrace) trace = test_trace(text);
        g_auto(Rig) rig = rig_new(trace, 1, NULL);
        g_assert_null(rig.script);
        assert_contains(rig.error->message, refused[i][1]);
    }
}

static void test_cached_blocks(void) {
    static const char text[] = TWO "{'op':'alloc','buf':'pool','bytes':4096}\n{'op':'cache_alloc','dst':'pool'}\n"
                                   "{'op':'kernel','us':1,'writes':['pool']}\n{'op':'cache_free','dst':'pool'}\n";
    g_autoptr(SkewTrace) trace = test_trace(text);
    stays_right(trace, 1, text);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/hw/cases", test_cases);
    g_test_add_func("/hw/every-call", test_every_call);
    g_test_add_func("/hw/random", test_random);
    g_test_add_func("/hw/ring", test_ring);
    g_test_add_func("/hw/reader-before-partner", test_reader_before_partner);
    g_test_add_func("/hw/signals-in-graphs", test_signals_in_graphs);
    g_test_add_func("/hw/lifetimes", test_lifetimes);
    g_test_add_func("/hw/ranks-stay-apart", test_ranks_stay_apart);
    g_test_add_func("/hw/stream-changes", test_stream_changes);
    g_test_add_func("/hw/long-and-bare", test_long_and_bare);
    g_test_add_func("/hw/cached-blocks", test_cached_blocks);
    g_test_add_func("/hw/refusals", test_refusals);
    return g_test_run();
}
