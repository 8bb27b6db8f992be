// Traces with `observed_order`: known cases, and random ones against the twin's verdicts on every order of their lines.
#include "sim/check/check.h"
#include "tests/support/support.h"
#include "tests/twin/seeds.h"
#include "tests/twin/twin.h"

#define ONE "{'skew':1,'ranks':1,'observed_order':true}|{'op':'alloc','buf':'x','bytes':64}|"
#define TWO "{'skew':1,'ranks':2,'observed_order':true}|{'op':'alloc','buf':'x','bytes':64}|"
#define START "{'op':'notify','flag':'go'}|{'op':'await','thread':'t','flag':'go'}|"
#define PRODUCE "{'op':'kernel','stream':'a','writes':['x']}|{'op':'record','stream':'a','event':'e'}|"
#define WAIT "{'op':'wait','thread':'t','stream':'b','event':'e'}|"
#define CONSUME "{'op':'kernel','thread':'t','stream':'b','reads':['x']}|"
#define RECORD_AGAIN "{'op':'record','stream':'a','event':'e'}|"
#define SERVE                                                                                                          \
    "{'op':'write_value','thread':'t','stream':'b','flag':'f','value':1}|"                                             \
    "{'op':'wait_value','stream':'a','flag':'f','value':1}|"
#define REDUCE(thread, bytes) "{'op':'all_reduce','thread':'" thread "','stream':'" thread "','bytes':" #bytes "}|"

static const struct {
    const char *trace, *findings, *warnings;
    const char *says; // in the first finding or, with none, the first warning
} CASES[] = {
    {ONE PRODUCE START WAIT CONSUME, "clean", "", NULL},
    {ONE START PRODUCE WAIT CONSUME, "race RAW x 5 8", "", "when wait (line 7"},
    {"{'skew':1,'ranks':1}|{'op':'alloc','buf':'x','bytes':64}|" START PRODUCE WAIT CONSUME, "clean", "", NULL},
    // The later record is as good, unless it is queued behind what waits for the waiter.
    {ONE PRODUCE START WAIT CONSUME RECORD_AGAIN, "clean", "", NULL},
    {ONE PRODUCE START WAIT SERVE RECORD_AGAIN, "deadlock", "", "when record (line 10"},
    // The GPU orders the two calls.
    {ONE PRODUCE START WAIT SERVE "{'op':'stream_sync','stream':'a'}|" RECORD_AGAIN, "clean", "", NULL},
    // A name keeps the meaning that its line gives it, whenever the call is made.
    {ONE "{'op':'view','buf':'v','of':'x','bytes':8}|" START RECORD_AGAIN "{'op':'kernel','stream':'a','writes':['v']}|"
         "{'op':'view','thread':'t','buf':'v','of':'x','offset':8}|" WAIT
         "{'op':'kernel','thread':'t','stream':'b','writes':['v']}",
     "clean", "", NULL},
    {TWO REDUCE("main", 8) REDUCE("t", 16), "mismatch", "thread-order", "when all_reduce (line 4"},
    {TWO REDUCE("main", 8) START REDUCE("t", 16), "clean", "", NULL},
    {TWO REDUCE("main", 8) REDUCE("t", 8), "clean", "thread-order", "communicator 'world' in no fixed order"},
    {TWO "{'op':'group_start'}|" REDUCE("main", 8) START "{'op':'group_end'}|" REDUCE("t", 16), "mismatch",
     "thread-order", "group_end (line 7"},
    {TWO "{'op':'capture_begin','stream':'main','graph':'g'}|" REDUCE(
         "main", 8) "{'op':'capture_end','stream':'main'}|" START "{'op':'graph_launch','graph':'g'}|" REDUCE("t", 16),
     "mismatch", "thread-order", "graph_launch (line 8"},
    // A thread that waits for the other's work on a stream that they share could have come before that work.
    {TWO REDUCE("main", 8) "{'op':'stream_sync','thread':'t','stream':'main'}|" REDUCE("t", 16), "mismatch",
     "thread-order", ""},
};

static void try_case(const void *index) {
    size_t i = GPOINTER_TO_SIZE(index);
    g_autoptr(SkewTrace) trace = test_trace(CASES[i].trace);
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewCheck) check = skew_check(trace, 0, &error);
    g_assert_no_error(error);
    g_autofree char *findings = test_findings(check);
    g_assert_cmpstr(findings, ==, CASES[i].findings);
    const SkewFinding *warning = skew_check_warning(check, 0), *finding = skew_check_finding(check, 0);
    g_assert_cmpstr(warning ? warning->kind : "", ==, CASES[i].warnings);
    if (CASES[i].says)
        assert_contains((finding ? finding : warning)->message, CASES[i].says);
}

static void too_many_orders_are_unknown(void) {
    g_autoptr(SkewTrace) trace = test_trace(ONE "{'op':'repeat','count':20}|" RECORD_AGAIN WAIT "{'op':'end'}");
    g_autoptr(SkewCheck) check = check_briefly(trace, 0, 20000, true, NULL);
    g_assert_cmpint(check->verdict, ==, SKEW_UNKNOWN);
    const Finding *warning = check->all->all->pdata[0];
    g_assert_cmpint(warning->reason, ==, REASON_THREAD_ORDERS_LEFT);
    g_assert_cmpuint(warning->first.op->line, ==, 4);
    g_assert_cmpuint(warning->second.op->line, ==, 5);
}

enum { MOST_THREADS = 3, CALLS = 8 };

// Rank 0 has threads with a stream each, whose calls never wait for a GPU. Rank 1 makes the collectives in line order.
typedef struct {
    GString *head;
    char *lines[CALLS];
    int threads[CALLS];
    int after[CALLS]; // of an await, its notify; otherwise -1
} Threads;

static void threads_clear(Threads *program) {
    g_string_free(program->head, true);
    for (int i = 0; i < CALLS; i++)
        g_free(program->lines[i]);
}

G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Threads, threads_clear)

static void add_call(Threads *program, int *count, int thread, const char *members) {
    program->lines[*count] = g_strdup_printf("{'rank':0,'thread':'t%d','stream':'s%d',%s}|", thread, thread, members);
    program->threads[*count] = thread;
    program->after[*count] = strstr(members, "await") ? *count - 1 : -1;
    ++*count;
}

static Threads random_threads(uint64_t seed) {
    g_autoptr(GRand) random = g_rand_new_with_seed((guint32)seed);
    Threads program = {.head = g_string_new("{'op':'alloc','buf':'x','bytes':8}|")};
    int thread_count = seed % 8 ? 2 : MOST_THREADS, owner = 0;
    for (int count = 0; count < CALLS;) {
        int thread = g_rand_int_range(random, 0, thread_count), kind = g_rand_int_range(random, 0, 10);
        g_autofree char *notify = g_strdup_printf("'op':'notify','flag':'f%d'", count),
                        *await = g_strdup_printf("'op':'await','flag':'f%d'", count);
        if (kind < 2 && count + 2 <= CALLS) {
            add_call(&program, &count, thread, notify);
            add_call(&program, &count, (thread + 1) % thread_count, await);
        } else if (kind < 4) {
            int bytes = g_rand_int_range(random, 0, 4) ? 8 : 16;
            add_call(&program, &count, thread,
                     bytes == 8 ? "'op':'all_reduce','bytes':8" : "'op':'all_reduce','bytes':16");
            g_string_append_printf(program.head, "{'op':'all_reduce','rank':1,'bytes':%d}|", bytes);
        } else if (kind < 6) {
            add_call(&program, &count, thread, "'op':'record','event':'e'");
        } else if (kind < 8 && thread != owner) {
            add_call(&program, &count, owner = thread, "'op':'wait','event':'e'");
        } else {
            add_call(&program, &count, owner, "'op':'kernel','writes':['x']");
        }
    }
    return program;
}

// Whether the twin finds a fault in some order of the calls that are not in `made`, after the lines of `trace`.
static bool some_order_fails(const Threads *program, unsigned made, GString *trace) {
    if (made == (1U << CALLS) - 1) {
        g_autofree char *text = test_text(trace->str);
        g_autoptr(Twin) twin = twin_new(text, RULE_NONE);
        return twin_verdict(twin) == SKEW_FAULTY;
    }
    bool seen[MOST_THREADS] = {0}, fails = false;
    size_t length = trace->len;
    for (int i = 0; i < CALLS && !fails; i++) {
        if (made >> i & 1 || seen[program->threads[i]])
            continue;
        seen[program->threads[i]] = true;
        if (program->after[i] < 0 || made >> program->after[i] & 1)
            fails = some_order_fails(program, made | 1U << i, g_string_append(trace, program->lines[i]));
        g_string_truncate(trace, length);
    }
    return fails;
}

static SkewVerdict verdict_on(const Threads *program, const char *observed, char **text) {
    g_autoptr(GString) lines = g_string_new(NULL);
    g_string_printf(lines, "{'skew':1,'ranks':2,'observed_order':%s}|%s", observed, program->head->str);
    for (int i = 0; i < CALLS; i++)
        g_string_append(lines, program->lines[i]);
    *text = test_text(lines->str);
    g_autoptr(SkewTrace) trace = test_trace(lines->str);
    g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
    return skew_check_verdict(check);
}

static void agrees_with_every_order(void) {
    uint64_t clean = 0, hidden = 0;
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 200); seed++) {
        g_auto(Threads) program = random_threads(seed);
        g_autofree char *text = NULL, *plain = NULL;
        g_autoptr(GString) trace = g_string_append(g_string_new("{'skew':1,'ranks':2}|"), program.head->str);
        SkewVerdict verdict = verdict_on(&program, "true", &text);
        if (verdict != (some_order_fails(&program, 0, trace) ? SKEW_FAULTY : SKEW_CLEAN))
            seeds_fail(seed, text, "the verdict is not that of all orders together");
        clean += verdict == SKEW_CLEAN;
        hidden += verdict != verdict_on(&program, "false", &plain);
    }
    g_test_message("%" G_GUINT64_FORMAT " are clean, and line order hides a fault in %" G_GUINT64_FORMAT, clean,
                   hidden);
    g_assert_true(g_test_failed() || MIN(clean, hidden) >= 5);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *name = g_strdup_printf("/threads/case/%zu", i);
        g_test_add_data_func(name, GSIZE_TO_POINTER(i), try_case);
    }
    g_test_add_func("/threads/budget", too_many_orders_are_unknown);
    g_test_add_func("/threads/every-order", agrees_with_every_order);
    return g_test_run();
}
