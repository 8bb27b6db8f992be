// The checker against its brute-force twin, on random traces.
#include "sim/check/check.h"
#include "sim/check/fast_pass.h"
#include "tests/twin/generate.h"
#include "tests/twin/seeds.h"
#include "tests/twin/twin.h"

#define WITHOUT_VALUES (RANDOM_ALL & ~RANDOM_VALUES)

typedef struct {
    uint64_t traces, verdicts[SKEW_UNKNOWN + 1];
    uint64_t skipped;    // the twin gave up
    uint64_t undecided;  // the check said unknown where the twin knows
    uint64_t structural; // a capture fault, a mismatch or a deadlock
    uint64_t one_finding;
    GHashTable *seen; // kinds and hazards
} Tally;

static Tally tally_new(void) {
    return (Tally){.seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL)};
}

static void tally_clear(Tally *tally) {
    g_hash_table_unref(tally->seen);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Tally, tally_clear)

static void compare(Tally *tally, uint64_t seed, const char *text, const SkewCheck *check) {
    g_autoptr(Twin) twin = twin_new(text, RULE_NONE);
    g_autofree char *objection = twin_objection(twin, check);
    if (objection)
        seeds_fail(seed, text, objection);
    SkewVerdict verdict = skew_check_verdict(check);
    tally->traces++;
    tally->verdicts[verdict]++;
    tally->skipped += twin->gave_up;
    tally->undecided += verdict == SKEW_UNKNOWN && twin_verdict(twin) != SKEW_UNKNOWN;
    tally->structural += twin->capture || twin->mismatch || twin->deadlock;
    tally->one_finding += skew_check_finding(check, 0) && !skew_check_finding(check, 1);
    const SkewFinding *finding;
    for (size_t i = 0; (finding = skew_check_finding(check, i)); i++)
        g_hash_table_add(tally->seen, g_strdup(finding->hazard ? finding->hazard : finding->kind));
}

// Compares traces that contain `wanted`, until there have been enough.
static void compare_many(Tally *tally, unsigned features, const char *wanted, uint64_t usual_count) {
    for (uint64_t seed = seeds_first(); tally->traces < seeds_count(usual_count) && !g_test_failed(); seed++) {
        g_autofree char *text = random_trace(seed, features);
        if (!strstr(text, wanted))
            continue;
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_autoptr(SkewCheck) check = seeds_check(seed, text, trace, 0);
        compare(tally, seed, text, check);
    }
}

static void expect_share(const Tally *tally, const char *what, uint64_t count, double least, double most) {
    double percent = 100.0 * (double)count / (double)tally->traces;
    g_test_message("%s: %.2f%% of %" G_GUINT64_FORMAT " traces", what, percent, tally->traces);
    if (!g_test_failed() && (percent < least || percent > most))
        seeds_complain("%s: %.2f%% is not between %g%% and %g%%", what, percent, least, most);
}

static void expect_seen(const Tally *tally, const char *names) {
    g_auto(GStrv) list = g_strsplit(names, " ", -1);
    for (char **name = list; *name && !g_test_failed(); name++)
        if (!g_hash_table_contains(tally->seen, *name))
            seeds_complain("no trace has a %s finding", *name);
}

static void test_agrees(void) {
    g_auto(Tally) tally = tally_new();
    compare_many(&tally, WITHOUT_VALUES, "", 3000);
    expect_seen(&tally, "RAW WAR WAW use-after-free use-before-alloc deadlock mismatch capture");
    expect_share(&tally, "clean", tally.verdicts[SKEW_CLEAN], 30, 60);
    expect_share(&tally, "races or lifetime faults", tally.verdicts[SKEW_FAULTY] - tally.structural, 30, 60);
    expect_share(&tally, "just one finding", tally.one_finding, 10, 100);
    expect_share(&tally, "structural faults", tally.structural, 4, 20);
    expect_share(&tally, "unknown", tally.verdicts[SKEW_UNKNOWN], 0.3, 5);
}

static void test_agrees_on_values(void) {
    g_auto(Tally) tally = tally_new();
    compare_many(&tally, RANDOM_ALL & ~RANDOM_FAULTS, "wait_value", 400);
    expect_seen(&tally, "RAW WAR WAW deadlock");
    expect_share(&tally, "clean", tally.verdicts[SKEW_CLEAN], 15, 60);
    expect_share(&tally, "deadlock", tally.structural, 4, 40);
    expect_share(&tally, "unknown to the checker alone", tally.undecided, 0, 3);
    expect_share(&tally, "too large for the twin", tally.skipped, 0, 10);
}

static void test_agrees_at_other_gpu_counts(void) {
    g_auto(Tally) tally = tally_new();
    for (uint64_t seed = seeds_first(); tally.traces < seeds_count(300) && !g_test_failed(); seed++) {
        g_autofree char *text = random_trace(seed, WITHOUT_VALUES & ~RANDOM_ABSOLUTE);
        uint32_t gpus = 1 + seed % 9;
        g_autofree char *resized =
            g_strdup_printf("{\"skew\":1,\"ranks\":%u%s", gpus, strpbrk(strstr(text, "\"ranks\""), ",}"));
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_autoptr(SkewCheck) check = seeds_check(seed, resized, trace, gpus);
        compare(&tally, seed, resized, check);
    }
}

// Whichever rule the twin forgets, some trace must show it, or agreement would say nothing about that rule.
static void test_notices_a_forgotten_rule(void) {
    bool noticed[RULE_COUNT] = {false};
    int left = RULE_COUNT - 1;
    for (uint64_t seed = 0; left > 0 && seed < 3000; seed++) {
        g_autofree char *text = random_trace(seed, RANDOM_ALL & ~RANDOM_WIDE);
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_autoptr(SkewCheck) check = seeds_check(seed, text, trace, 0);
        // A missing edge shows best where there is no race, and a missing hold-up where there is a deadlock.
        const SkewFinding *finding = skew_check_finding(check, 0);
        for (TwinRule rule = RULE_NONE + 1; rule < RULE_COUNT; rule++) {
            bool promising = rule == RULE_NCCL_BLOCKS ? finding && g_str_equal(finding->kind, "deadlock") : !finding;
            if (noticed[rule] || !promising)
                continue;
            g_autoptr(Twin) twin = twin_new(text, rule);
            g_autofree char *objection = twin_objection(twin, check);
            noticed[rule] = objection != NULL;
            left -= noticed[rule];
            if (objection)
                g_test_message("rule %d, seed %" G_GUINT64_FORMAT ": %s", rule, seed, objection);
        }
    }
    for (TwinRule rule = RULE_NONE + 1; rule < RULE_COUNT; rule++)
        if (!noticed[rule])
            seeds_complain("no trace depends on rule %d of TwinRule", rule);
}

static void test_fast_pass_hides_nothing(void) {
    uint64_t silent = 0, screened = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 4000); seed++) {
        g_autofree char *text = random_trace(seed, WITHOUT_VALUES);
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_autoptr(SkewCheck) check = check_briefly(trace, 0, INTERLEAVING_BUDGET, false, NULL);
        bool passes = fast_pass_is_silent(check->plan, true);
        if (passes && check->all->all->len)
            seeds_fail(seed, text, "the screen passes a trace with a finding or a warning");
        silent += !check->all->all->len;
        screened += passes;
    }
    g_assert_true(g_test_failed() || screened > silent * 3 / 4);
}

static void test_generator_uses_the_whole_format(void) {
    g_autoptr(GString) all = g_string_new(NULL);
    for (uint64_t seed = 0; seed < 300; seed++) {
        g_autofree char *text = random_trace(seed, RANDOM_ALL), *again = random_trace(seed, RANDOM_ALL);
        g_assert_cmpstr(text, ==, again);
        g_string_append(all, text);
    }
    g_auto(GStrv) words = g_strsplit(
        "repeat end alloc view free record_stream kernel memcpy memset host stream record wait event_sync stream_sync "
        "device_sync barrier notify await signal wait_signal write_value wait_value comm all_reduce all_gather "
        "reduce_scatter all_to_all broadcast reduce send recv group_start group_end capture_begin capture_end "
        "graph_launch rank thread gpu name at complete guessed dtype offset count stride pinned pageable us flops "
        "mem_bytes sms reads writes atomics early_reads sync blocking from peer cmp == >= root tag",
        " ", -1);
    for (char **word = words; *word; word++) {
        g_autofree char *quoted = g_strdup_printf("\"%s\"", *word);
        if (!strstr(all->str, quoted))
            seeds_complain("no trace has %s", quoted);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/twin/generator-uses-the-whole-format", test_generator_uses_the_whole_format);
    g_test_add_func("/twin/agrees", test_agrees);
    g_test_add_func("/twin/agrees-on-values", test_agrees_on_values);
    g_test_add_func("/twin/agrees-at-other-gpu-counts", test_agrees_at_other_gpu_counts);
    g_test_add_func("/twin/notices-a-forgotten-rule", test_notices_a_forgotten_rule);
    g_test_add_func("/twin/screen-hides-nothing", test_fast_pass_hides_nothing);
    return g_test_run();
}
