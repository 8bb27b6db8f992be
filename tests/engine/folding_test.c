// A folded check and a folded simulation give what those of every rank give.
#include "sim/engine/run.h"
#include "sim/trace/fold.h"
#include "tests/support/support.h"
#include "tests/twin/seeds.h"

#include <math.h>

enum { BUFFERS = 4, STREAMS = 3 };

// A job of `stages` parts with scripts of their own. A stage is a grid, with a communicator for each row and column.
typedef struct {
    GRand *dice;
    GString *text;
    int width, height, stages;
    bool touches_memory;
} Job;

static int roll(const Job *job, int sides) {
    return g_rand_int_range(job->dice, 0, sides);
}

static int stage_size(const Job *job) {
    return job->width * job->height;
}

static void put_ranks(const Job *job, const char *key, int first, int count, int stride) {
    g_string_append_printf(job->text, "'%s':[", key);
    for (int i = 0; i < count; i++)
        g_string_append_printf(job->text, "%s%d", i ? "," : "", first + i * stride);
    g_string_append(job->text, "]}|");
}

// Writes an op, which `fields` begins, for some ranks.
static void put(const Job *job, int first, int count, int stride, const char *fields, ...) G_GNUC_PRINTF(5, 6);
static void put(const Job *job, int first, int count, int stride, const char *fields, ...) {
    va_list arguments;
    va_start(arguments, fields);
    g_string_append_c(job->text, '{');
    g_string_append_vprintf(job->text, fields, arguments);
    va_end(arguments);
    g_string_append_c(job->text, ',');
    put_ranks(job, "rank", first, count, stride);
}

static void put_collective(const Job *job, int stage, int stream) {
    static const char *const kinds[] = {"all_reduce", "all_gather", "reduce_scatter",
                                        "all_to_all", "broadcast",  "reduce"};
    int kind = roll(job, 6), bytes = 1024 << roll(job, 16), root = roll(job, 2);
    bool rows = roll(job, 2);
    int buffer = job->touches_memory && roll(job, 2) ? roll(job, 2) : -1;
    kind = buffer < 0 || kind >= 4 ? kind : 0; // these can work in place
    bytes = buffer < 0 ? bytes : 1024;
    for (int i = 0, groups = rows ? job->height : job->width; i < groups; i++) {
        int first = stage * stage_size(job) + (rows ? i * job->width : i), stride = rows ? 1 : job->width;
        g_string_append_printf(job->text, "{'op':'%s','stream':'s%d','bytes':%d,'comm':'%s %d'", kinds[kind], stream,
                               bytes, rows ? "row" : "column", stage * groups + i);
        if (buffer >= 0)
            g_string_append_printf(job->text, ",'src':{'buf':'b%d','bytes':%d},'dst':{'buf':'b%d','bytes':%d}", buffer,
                                   bytes, buffer, bytes);
        g_string_append_printf(job->text, kind >= 4 ? ",'root':%d}|" : "}|", first + root * stride);
    }
}

// Each GPU of a row writes to the next, and tells it so.
static void put_peer_copy(const Job *job, int stage, int stream) {
    int buffer = roll(job, BUFFERS);
    for (int receives = 0; receives < 2; receives++) {
        for (int place = 0; place < job->width; place++) {
            int first = stage * stage_size(job) + place;
            int peer = (place + (receives ? job->width - 1 : 1)) % job->width - place;
            if (!receives)
                put(job, first, job->height, job->width,
                    "'op':'memcpy','stream':'s0','src':'constant','dst':{'buf':'%s%d','gpu':'%+d'}",
                    job->touches_memory ? "b" : "inbox", job->touches_memory ? buffer : 0, peer);
            put(job, first, job->height, job->width, "'op':'%s','stream':'s%d','flag':'f','peer':'%+d'",
                receives ? "wait_signal" : "signal", receives ? stream : 0, peer);
        }
    }
}

// Every rank sends to the one that is so many further on, and receives likewise.
static void put_shift(const Job *job, int stream) {
    int ranks = job->stages * stage_size(job), bytes = 4096 << roll(job, 14);
    int reach = (int[]){1, job->width, stage_size(job) % ranks + (job->stages == 1), 8}[roll(job, 4)];
    put(job, 0, ranks, 1, "'op':'group_start'");
    put(job, 0, ranks, 1, "'op':'send','stream':'s%d','peer':'+%d','bytes':%d", stream, reach, bytes);
    put(job, 0, ranks, 1, "'op':'recv','stream':'s%d','peer':'-%d','bytes':%d", stream, reach, bytes);
    put(job, 0, ranks, 1, "'op':'group_end'");
}

static void put_step(const Job *job, bool has_peer_copies) {
    int stage = roll(job, job->stages), count = stage_size(job), first = stage * count, stream = roll(job, STREAMS);
    int choice = roll(job, 12);
    if (choice < 3) {
        put(job, first, count, 1, "'op':'kernel','name':'k%d','stream':'s%d','flops':%d000,'writes':['b%d']", choice,
            stream, 1000 + roll(job, 9000000), job->touches_memory ? roll(job, 2) : stream);
    } else if (choice < 6) {
        put_collective(job, stage, stream);
    } else if (choice == 6) {
        put_shift(job, stream);
    } else if (choice == 7) {
        put(job, first, count, 1, "'op':'record','stream':'s%d','event':'e'", stream);
        put(job, first, count, 1, "'op':'wait','stream':'s%d','event':'e'", roll(job, STREAMS));
    } else if (choice == 8) {
        put(job, first, count, 1, "'op':'memcpy','stream':'s%d','direction':'host_to_device','bytes':%d", stream,
            1000 + roll(job, 9000000));
    } else if (choice == 9 && has_peer_copies) {
        put_peer_copy(job, stage, stream);
    } else if (choice == 10) {
        put(job, 0, job->stages * count, 1, "'op':'all_reduce','stream':'s%d','bytes':%d", stream, 8 << roll(job, 22));
    } else {
        g_string_append(job->text, roll(job, 3) ? "{'op':'device_sync'}|" : "{'op':'barrier'}|");
    }
}

static char *random_job(GRand *dice, bool touches_memory) {
    Job job = {dice, g_string_new(NULL), .touches_memory = touches_memory};
    job.width = 2 << roll(&job, 3);
    job.height = (int[]){8, touches_memory ? 18 : 6, touches_memory ? 20 : 12}[roll(&job, 3)] *
                 (job.width == 2 ? 2 : 1) / (job.width == 8 ? 2 : 1);
    job.stages = 1 + roll(&job, 2);
    int ranks = job.stages * stage_size(&job);
    g_string_append_printf(job.text, "{'skew':1,'ranks':%d}|", ranks);
    for (int i = 0; i < BUFFERS; i++)
        g_string_append_printf(job.text, "{'op':'alloc','buf':'b%d','bytes':3000000}|", i);
    g_string_append(job.text,
                    "{'op':'alloc','buf':'constant','bytes':3000000}|{'op':'alloc','buf':'inbox0','bytes':3000000}|");
    for (int row = 0; row < job.stages * job.height; row++) {
        g_string_append_printf(job.text, "{'op':'comm','comm':'row %d',", row);
        put_ranks(&job, "ranks", row * job.width, job.width, 1);
    }
    for (int column = 0; column < job.stages * job.width; column++) {
        g_string_append_printf(job.text, "{'op':'comm','comm':'column %d',", column);
        put_ranks(&job, "ranks", column / job.width * stage_size(&job) + column % job.width, job.height, job.width);
    }
    bool has_peer_copies = !roll(&job, 3);
    for (int loop = 0; loop < 2; loop++) {
        g_string_append_printf(job.text, "{'op':'repeat','count':%d}|", 1 + roll(&job, 3));
        for (int steps = 2 + roll(&job, 6); steps--;)
            put_step(&job, has_peer_copies);
        g_string_append(job.text, "{'op':'end'}|");
    }
    // These make it large enough to be folded, and take no time.
    g_string_append(job.text, "{'op':'repeat','count':200}|{'op':'view','buf':'v','of':'constant'}|{'op':'end'}");
    g_autofree char *quoted = g_string_free(job.text, false);
    return test_text(quoted);
}

static bool is_near(double a, double b) {
    return fabs(a - b) <= 1e-6 * fmax(fabs(a), fabs(b)) + 1e-3;
}

// NULL if they are the same.
static const char *difference(const Outcome *folded, const Outcome *whole) {
    if (!is_near(picos_to_us(folded->summary.time), picos_to_us(whole->summary.time)) ||
        folded->summary.finished != whole->summary.finished)
        return "the folded run takes another time";
    for (uint32_t i = 0; i < whole->gpus->len; i++) {
        SkewGpuTime a = g_array_index(folded->gpus, SkewGpuTime, i), b = g_array_index(whole->gpus, SkewGpuTime, i);
        if (!is_near(a.compute_us, b.compute_us) || !is_near(a.comm_us, b.comm_us) ||
            !is_near(a.exposed_comm_us, b.exposed_comm_us) || !is_near(a.flops, b.flops))
            return "a GPU spends its time otherwise";
    }
    for (uint32_t i = 0; i < whole->links->len; i++) {
        LinkUse a = g_array_index(folded->links, LinkUse, i), b = g_array_index(whole->links, LinkUse, i);
        if (!is_near(a.bytes, b.bytes) || !is_near(picos_to_us(a.busy), picos_to_us(b.busy)))
            return "a link is used otherwise";
    }
    const NcclUse *a = &folded->summary.nccl[0][0][0], *b = &whole->summary.nccl[0][0][0];
    for (size_t i = 0; i < sizeof whole->summary.nccl / sizeof *b; i++)
        if (a[i].count != b[i].count || a[i].most_bytes != b[i].most_bytes)
            return "NCCL's ops are counted otherwise";
    return folded->summary.parts_used != whole->summary.parts_used ? "other parts of the system are used" : NULL;
}

static SkewRun *run_of(const SkewTrace *trace, const SkewSystem *system, SkewRunOptions options) {
    g_autoptr(GError) error = NULL;
    SkewRun *run = skew_run(trace, system, &options, &error);
    g_assert_no_error(error);
    return run;
}

static void test_runs_against_every_rank(void) {
    static const char *const systems[][2] = {{"h100-sxm", ""},
                                             {"h100-sxm", "slow.gpu=5 slow.scale=1.7"},
                                             {"a100-sxm", "net.oversubscription=4 net.nodes_a_leaf=2"},
                                             {"h100-sxm", "nccl.algo=tree"},
                                             {"l40s-pcie", ""},
                                             {"v100-dgx1", ""}};
    uint32_t folds = 0, contended = 0, refined = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 72); seed++) {
        g_autoptr(GRand) dice = g_rand_new_with_seed((guint32)seed);
        g_autofree char *text = random_job(dice, false);
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        const char *const *machine = systems[seed % G_N_ELEMENTS(systems)];
        g_autoptr(SkewSystem) system = test_system(machine[0], machine[1]);
        g_autoptr(SkewRun) folded = run_of(trace, system, (SkewRunOptions){0});
        uint32_t stepped = folded->outcome.summary.ranks_stepped;
        if (stepped == folded->topology.gpus)
            continue;
        g_autoptr(SkewRun) whole = run_of(trace, system, (SkewRunOptions){.every_rank = true});
        g_assert_cmpuint(whole->outcome.summary.ranks_stepped, ==, whole->topology.gpus);
        const char *differs = difference(&folded->outcome, &whole->outcome);
        if (differs)
            seeds_fail(seed, text, differs);
        folds++;
        contended += folded->outcome.summary.used_simgrid;
        refined += stepped > folded->check->fold->rank_classes;
    }
    g_test_message("%u folded, %u with contention, %u refined by the machine", folds, contended, refined);
    g_assert_true(folds && contended && refined);
}

static bool same_site(const SkewSite *a, const SkewSite *b) {
    return a->line == b->line && a->rank == b->rank;
}

// Beyond 64 ranks, a check of every rank may leave in doubt on which of them a finding is.
static bool same_reports(const GArray *folded, const GArray *whole, uint32_t ranks) {
    bool same = folded->len == whole->len;
    for (uint32_t i = 0; same && i < whole->len; i++) {
        const Reported *a = &g_array_index(folded, Reported, i), *b = &g_array_index(whole, Reported, i);
        same = a->finding->kind == b->finding->kind && a->finding->hazard == b->finding->hazard &&
               a->finding->buffer == b->finding->buffer && same_site(&a->shown.first, &b->shown.first) &&
               same_site(&a->shown.second, &b->shown.second);
        for (uint32_t byte = 0; same && b->finding->ranks && byte <= ranks / 8; byte++)
            same = (b->finding->ranks[byte] | (b->finding->doubts ? a->finding->ranks[byte] : 0)) ==
                   a->finding->ranks[byte];
    }
    return same;
}

static void test_checks_against_every_rank(void) {
    uint32_t clean = 0, faulty = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 100); seed++) {
        g_autoptr(GRand) dice = g_rand_new_with_seed((guint32)seed);
        g_autofree char *text = random_job(dice, true);
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_autoptr(SkewCheck) folded = skew_check(trace, 0, NULL), whole = check_every_rank(trace, 0, NULL);
        if (folded->verdict != whole->verdict || !same_reports(folded->findings, whole->findings, whole->plan->ranks) ||
            !same_reports(folded->warnings, whole->warnings, whole->plan->ranks))
            seeds_fail(seed, text, "the folded check differs");
        clean += folded->fold && folded->verdict == SKEW_CLEAN;
        faulty += folded->all->instances < whole->all->instances;
    }
    g_test_message("%u clean, and %u with findings from the fold", clean, faulty);
    g_assert_true(clean && faulty);
}

static const char *difference_in_data(const Outcome *folded, const Outcome *whole) {
    if (folded->summary.incident_count != whole->summary.incident_count || folded->damage->len != whole->damage->len)
        return "the folded run goes wrong otherwise";
    for (uint32_t i = 0; i < whole->margins->len; i++) {
        Margin a = g_array_index(folded->margins, Margin, i), b = g_array_index(whole->margins, Margin, i);
        if (a.known != b.known || !is_near(picos_to_us(a.least), picos_to_us(b.least)))
            return "a race has another margin";
    }
    return NULL;
}

static void test_racy_runs_against_every_rank(void) {
    g_autoptr(SkewSystem) system = test_system(NULL, "");
    uint32_t folds = 0, wrong = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 120); seed++) {
        g_autoptr(GRand) dice = g_rand_new_with_seed((guint32)seed);
        g_autofree char *text = random_job(dice, true);
        g_autoptr(SkewTrace) trace = seeds_parse(seed, text);
        g_autoptr(SkewRun) run = run_prepare(trace, system, &(SkewRunOptions){0}, NULL);
        if (!run->check->found_in_fold)
            continue;
        g_assert_true(run_simulate(run, NULL));
        if (run->outcome.summary.ranks_stepped == run->topology.gpus)
            continue;
        Outcome whole;
        outcome_init(&whole);
        SkewCheck unfolded = *run->check;
        Simulation simulation = run->simulation;
        g_autofree uint8_t *all_homes = memset(g_malloc(run->topology.gpus), true, run->topology.gpus);
        unfolded.fold = NULL;
        unfolded.exact_homes = all_homes;
        simulation.check = &unfolded;
        g_assert_true(simulate(&simulation, &whole, NULL));
        const char *differs = difference(&run->outcome, &whole);
        if (differs || (differs = difference_in_data(&run->outcome, &whole)))
            seeds_fail(seed, text, differs);
        folds++;
        wrong += skew_run_wrong(run);
        outcome_clear(&whole);
    }
    g_test_message("%u folded, of which %u go wrong", folds, wrong);
    g_assert_cmpuint(wrong, >, 0);
}

// The verdict on a job of 16 ranks that does `body` 300 times, and its number of warnings.
static void expect_check(const char *head, const char *body, SkewVerdict verdict, uint32_t warnings) {
    g_autofree char *text = g_strdup_printf("{'skew':1,'ranks':16}|{'op':'alloc','buf':'x','bytes':1024}|%s"
                                            "{'op':'repeat','count':300}|%s|{'op':'end'}",
                                            head, body);
    g_autoptr(SkewTrace) trace = test_trace(text);
    g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
    g_assert_true(fold_may_pay(check->plan));
    g_assert_cmpint(check->verdict, ==, verdict);
    g_assert_cmpuint(check->warnings->len, ==, warnings);
}

// Each of these would pass if one rank simply stood for all.
static void test_folding_hides_no_fault(void) {
    expect_check(
        "",
        "{'op':'kernel','us':1,'stream':'a','writes':['x']}|{'op':'signal','stream':'a','flag':'f','peer':'+1'}|"
        "{'op':'wait_signal','stream':'b','flag':'f','peer':'-1'}|"
        "{'op':'kernel','us':1,'stream':'b','reads':['x']}|{'op':'device_sync'}",
        SKEW_FAULTY, 0);
    expect_check("", "{'op':'broadcast','bytes':8,'root':'+0'}", SKEW_FAULTY, 0);
    expect_check("", "{'op':'all_reduce','bytes':8,'rank':[0,1,2,3,4,5,6,7,8,9,10,11,12,13,14]}", SKEW_FAULTY, 0);
    expect_check("", "{'op':'all_gather','src':{'buf':'x','bytes':64},'dst':'x'}", SKEW_CLEAN, 1);
}

// One rank is stepped, and the race is reported of all, whether or not its write is known to another rank.
static void test_findings_of_a_fold(void) {
    static const char *const shift = "{'op':'group_start'}|{'op':'send','stream':'a','peer':'+1','bytes':8}|"
                                     "{'op':'recv','stream':'a','peer':'-1','bytes':8}|{'op':'group_end'}|";
    for (int shifts = 0; shifts < 2; shifts++) {
        g_autofree char *text = g_strdup_printf(
            "{'skew':1,'ranks':200}|{'op':'alloc','buf':'x','bytes':64}|{'op':'repeat','count':9}|"
            "{'op':'kernel','us':1,'stream':'a','writes':['x']}|%s{'op':'kernel','us':1,'stream':'b','reads':['x']}|"
            "{'op':'device_sync'}|{'op':'end'}",
            shifts ? shift : "");
        g_autoptr(SkewTrace) trace = test_trace(text);
        g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
        g_assert_cmpuint(check->findings->len, ==, 1);
        g_assert_cmpuint(check->all->instances, ==, 9);
        g_assert_nonnull(strstr(skew_check_finding(check, 0)->message, "all 200 ranks"));
    }
}

static void test_a_delay_unfolds_little(void) {
    g_autoptr(SkewTrace) trace = test_trace("{'skew':1,'ranks':64}|{'op':'repeat','count':40}|{'op':'kernel','us':9}|"
                                            "{'op':'all_reduce','bytes':1000000}|{'op':'end'}");
    g_autoptr(SkewDelays) delays = delays_new();
    g_array_append_vals(delays->delays, &(Delay){3, 41, 7, .launch_iteration = EVERY, .at = PHASE_END, .us = 500}, 1);
    g_autoptr(SkewSystem) system = test_system(NULL, "");
    g_autoptr(SkewRun) plain = run_of(trace, system, (SkewRunOptions){0}),
                       folded = run_of(trace, system, (SkewRunOptions){.delays = delays}),
                       whole = run_of(trace, system, (SkewRunOptions){.delays = delays, .every_rank = true});
    g_assert_cmpuint(plain->outcome.summary.ranks_stepped, ==, 1);
    g_assert_cmpuint(folded->outcome.summary.ranks_stepped, ==, 2);
    g_assert_null(difference(&folded->outcome, &whole->outcome));
    g_assert_nonnull(difference(&plain->outcome, &whole->outcome));
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/folding/runs-against-every-rank", test_runs_against_every_rank);
    g_test_add_func("/folding/checks-against-every-rank", test_checks_against_every_rank);
    g_test_add_func("/folding/racy-runs-against-every-rank", test_racy_runs_against_every_rank);
    g_test_add_func("/folding/hides-no-fault", test_folding_hides_no_fault);
    g_test_add_func("/folding/findings-of-a-fold", test_findings_of_a_fold);
    g_test_add_func("/folding/a-delay-unfolds-little", test_a_delay_unfolds_little);
    return g_test_run();
}
