// What a check says beyond its verdict on the cases: messages, warnings, doubt, and programs of real size.
#include "sim/check/check.h"
#include "sim/check/reference.h"
#include "sim/trace/trace.h"
#include "tests/support/support.h"

#define BUFFERS "|{'op':'alloc','buf':'x','bytes':64}|{'op':'alloc','buf':'y','bytes':128}|"
#define ONE "{'skew':1,'ranks':1}" BUFFERS
#define TWO "{'skew':1,'ranks':2}" BUFFERS
#define RECORDED "{'skew':1,'ranks':2,'observed_order':true}" BUFFERS
#define INCOMPLETE "{'skew':1,'ranks':2,'complete':false}" BUFFERS
#define CAPTURE "{'op':'capture_begin','stream':'s','graph':'g'}|"
#define END_CAPTURE "|{'op':'capture_end','stream':'s'}"
#define GUESS(offset) "{'buf':'x','offset':" #offset ",'bytes':8,'guessed':true}"
#define WRITE(stream, region) "{'op':'kernel','stream':'" stream "','writes':[" region "]}|"
// A side stream reads the block 'x', which then goes back to the default stream's pool.
#define FREED_IN_USE "{'op':'kernel','stream':'s','reads':['x']}|{'op':'cache_free','dst':'x'}|"
#define HAND_OUT(region) "{'op':'cache_alloc','dst':" region "}|"
#define HALF_Y "{'buf':'y','bytes':64}"
#define JOIN "{'op':'record','stream':'s','event':'e'}|{'op':'wait','event':'e'}|"

static const struct {
    const char *trace, *findings, *warnings;
    const char *says; // in the first finding or, with none, the first warning
} CASES[] = {
    {TWO "{'op':'all_reduce','name':'sum','stream':'comm','src':'x','dst':'x','at':['ddp.py:88','main.py:3']}|"
         "{'op':'kernel','name':'step','reads':['x'],'at':'optim.py:31'}",
     "race RAW x 4 5", "",
     "read after write on 'x' (64 B), both ranks\n"
     "  writes  test.jsonl:4  sum   stream comm     ddp.py:88\n"
     "  reads   test.jsonl:5  step  stream default  optim.py:31\n"
     "  Nothing makes stream default wait for stream comm after line 4.\n"
     "  fix: record an event on comm after line 4, and wait for it on default before line 5"},
    {ONE "{'op':'view','buf':'v','of':'x','offset':8,'bytes':4}|" WRITE("a", "'v'") WRITE("b", "'x'"), "race WAW x 5 6",
     "", "(4 B at offset 8, of 64 B)"},
    {TWO
     "{'op':'group_start'}|{'op':'send','src':'x','peer':'+1'}|{'op':'recv','dst':'x','peer':'-1'}|{'op':'group_end'}",
     "race WAR x 5 6", "", "one NCCL group"},
    {ONE "{'op':'alloc','buf':'t','bytes':8,'stream':'a'}|" WRITE("b", "'t'"), "use-before-alloc t 4 5", "",
     "stream b wait for stream a"},
    {ONE WRITE("a", "'x'")
         WRITE("a", "{'buf':'x','bytes':4}") "{'op':'kernel','writes':['x'],'early_reads':[{'buf':'x','bytes':4}]}",
     "race RAW x 4 6; race RAW x 5 6", "", ""},
    {ONE CAPTURE WRITE("s", "'x'") END_CAPTURE "|{'op':'graph_launch','stream':'a','graph':'g'}|" WRITE("s", "'x'"),
     "race WAW x 5 9", "", "stream s wait for stream a after line 8"},
    // A write is reported against every reader before it, and not only a stream's last.
    {ONE "{'op':'kernel','reads':['x']}|{'op':'kernel','reads':['x']}|" WRITE("b", "'x'"),
     "race WAR x 4 6; race WAR x 5 6", "", ""},

    {TWO "{'op':'all_reduce','rank':0,'bytes':8,'dtype':'fp16'}|{'op':'all_reduce','rank':1,'bytes':8,'dtype':'bf16'}",
     "mismatch", "", "rank 1  all_reduce of 8 bytes, bf16"},
    {TWO "{'op':'broadcast','bytes':8,'root':'+0'}", "mismatch", "", "differ in root"},
    {TWO "{'op':'barrier','rank':0}", "deadlock", "", "rank 1 never arrives at barrier 1"},
    {TWO "{'op':'signal','flag':'f','peer':'+1'}|{'op':'notify','flag':'f'}", "clean", "", NULL},
    {TWO "{'op':'wait_signal','flag':'f','peer':'-1'}|{'op':'stream_sync'}|{'op':'signal','stream':'s','flag':'f','"
         "peer':'+1'}",
     "deadlock", "", "is not issued until after"},
    {ONE "{'op':'record','event':'e'}|" CAPTURE "{'op':'wait','stream':'s','event':'e'}" END_CAPTURE, "capture", "",
     "crosses"},
    {ONE CAPTURE "{'op':'free','buf':'x'}" END_CAPTURE, "capture", "", "a GPU that has a stream capturing"},
    // Each of capture, mismatch and deadlock hides those after it.
    {TWO "{'op':'await','flag':'f'}|{'op':'reduce','bytes':8,'root':'+0'}|" WRITE("a", "'x'") WRITE("b", "'x'"),
     "mismatch", "", ""},

    {TWO "{'op':'comm','comm':'c','ranks':[0,1]}|{'op':'all_reduce','rank':0,'bytes':8,'comm':'c','stream':'c'}|{'op':'"
         "all_reduce','bytes':8}|"
         "{'op':'all_reduce','rank':1,'bytes':8,'comm':'c','stream':'c'}",
     "clean", "communicator-order", "opposite orders"},
    {TWO "{'op':'comm','comm':'c','ranks':[0,1]}|{'op':'all_reduce','bytes':8,'comm':'c','stream':'c'}|{'op':'all_"
         "reduce','bytes':8}",
     "clean", "", NULL},
    {TWO "{'op':'all_reduce','rank':0,'bytes':8}|{'op':'all_reduce','rank':0,'gpu':1,'bytes':8}", "clean",
     "ungrouped-nccl", "GPUs 0 and 1"},
    {TWO "{'op':'record','event':'e'}|{'op':'wait','event':'e','from':'+1'}", "clean", "ambiguous-record",
     "before or after"},
    {TWO
     "{'op':'record','event':'e'}|{'op':'barrier'}|{'op':'wait','event':'e','from':'+1'}|{'op':'record','event':'e'}",
     "clean", "ambiguous-record", ":7"},
    {ONE "{'op':'wait','event':'e'}", "clean", "never-recorded", "event 'e'"},
    {ONE "{'op':'repeat','count':2}|{'op':'wait','event':'e'}|{'op':'record','event':'e'}|{'op':'end'}", "clean", "",
     NULL},
    {TWO "{'op':'all_gather','src':{'buf':'y','bytes':64},'dst':'y'}", "clean", "overlap", "of rank 1"},
    {RECORDED "{'op':'all_gather','src':{'buf':'y','bytes':64},'dst':'y'}", "clean", "", NULL},
    {RECORDED "{'op':'all_gather','src':{'buf':'y','offset':8,'bytes':64},'dst':'y'}", "clean", "overlap", NULL},
    {RECORDED "{'op':'all_gather','rank':0,'src':{'buf':'y','bytes':64},'dst':'y'}|"
              "{'op':'all_gather','rank':1,'src':{'buf':'y','bytes':64},'dst':'y'}",
     "clean", "overlap", "of rank 1"},
    {TWO "{'op':'all_gather','rank':0,'src':{'buf':'y','bytes':64},'dst':'y'}|{'op':'all_gather','rank':1,'src':{'buf':"
         "'y','offset':64},'dst':'y'}",
     "clean", "", NULL},
    {ONE "{'op':'memcpy','src':'x','dst':'y'}", "clean", "copy-sizes", "64 bytes"},
    {ONE "{'op':'stream','stream':'s','blocking':true}|" CAPTURE "{'op':'kernel'}" END_CAPTURE, "clean",
     "default-in-capture", "CUDA refuses"},

    {ONE FREED_IN_USE HAND_OUT(HALF_Y) WRITE("default", HALF_Y), "clean", "unsafe-free",
     "'x' (64 B) goes back to the pool of the default stream while stream 's' may still use it"},
    {ONE FREED_IN_USE HAND_OUT(HALF_Y) JOIN WRITE("default", HALF_Y), "clean", "", NULL},
    {ONE FREED_IN_USE HAND_OUT("'y'") WRITE("default", "'y'"), "clean", "", NULL},
    {ONE FREED_IN_USE HAND_OUT("'x'") WRITE("default", "'x'"), "race WAR x 4 7", "", ""},
    {ONE HAND_OUT(HALF_Y) FREED_IN_USE WRITE("default", HALF_Y), "clean", "", NULL},
    {ONE FREED_IN_USE "{'op':'cache_alloc','stream':'b','dst':" HALF_Y "}|" WRITE("b", HALF_Y), "clean", "", NULL},
    {ONE "{'op':'alloc','buf':'big','bytes':2e6}|{'op':'kernel','stream':'s','reads':['big']}|"
         "{'op':'cache_free','dst':'big'}|" HAND_OUT("'x'") WRITE("default", "'x'"),
     "clean", "", NULL},
    {TWO "{'op':'all_reduce','stream':'s','src':'x','dst':'x'}|{'op':'cache_free','dst':'x'}|" HAND_OUT(HALF_Y)
         WRITE("default", HALF_Y),
     "clean", "unsafe-free", "all_reduce"},
    // The use is ordered before the new block's through the other rank.
    {TWO FREED_IN_USE "{'op':'signal','stream':'s','flag':'f','peer':'+1'}|"
                      "{'op':'wait_signal','stream':'b','flag':'f','peer':'-1'}|"
                      "{'op':'signal','stream':'b','flag':'g','peer':'-1'}|"
                      "{'op':'wait_signal','flag':'g','peer':'+1'}|" HAND_OUT(HALF_Y) WRITE("default", HALF_Y),
     "clean", "", NULL},

    {"{'skew':1,'ranks':2}", "unknown", "incomplete", "no ops"},
    {"{'skew':1,'ranks':2}|{'op':'repeat','count':0}|{'op':'kernel'}|{'op':'end'}", "unknown", "incomplete", "no ops"},
    // A thread's device_sync covers the work since its own last one, whatever other threads have waited for.
    {ONE WRITE("a", "'x'") "{'op':'device_sync'}|" WRITE(
         "b", "'y'") "{'op':'device_sync','thread':'t'}|"
                     "{'op':'kernel','thread':'t','reads':['x','y']}|{'op':'device_sync'}|" WRITE("c", "'x','y'"),
     "clean", "", NULL},
    {ONE WRITE("a", GUESS(0)) WRITE("a", GUESS(8)), "clean", "", NULL},
    {ONE WRITE("a", GUESS(0)) WRITE("b", GUESS(32)), "unknown", "race", "guessed extent"},
    {ONE WRITE("a", "{'buf':'x','bytes':8,'possible':true}") WRITE("b", "'x'"), "unknown", "race", "guessed extent"},
    {ONE WRITE("a", "{'buf':'x','bytes':8,'possible':true}") "{'op':'free','buf':'x','stream':'b'}", "unknown",
     "use-after-free", "guessed extent"},
    {ONE WRITE("a", GUESS(8)) WRITE("b", "'x'"), "race WAW x 4 5", "", ""},
    {INCOMPLETE, "unknown", "incomplete", "missing"},
    {INCOMPLETE WRITE("a", "'x'") WRITE("b", "'x'") "{'op':'all_reduce','rank':0,'bytes':8}|{'op':'group_start'}",
     "unknown", "incomplete race deadlock", ""},
    {INCOMPLETE "{'op':'reduce','bytes':8,'root':'+0'}", "mismatch", "incomplete", ""},
    {INCOMPLETE "{'op':'free','buf':'x'}|" WRITE("a", "'x'"), "use-after-free x 5 4", "incomplete", ""},

    // Order that leaves a GPU and comes back, on more ranks than get exact clocks at once.
    {"{'skew':1,'ranks':100}" BUFFERS
     "{'op':'kernel','rank':0,'writes':['x']}|{'op':'signal','rank':0,'flag':'f','peer':50}|"
     "{'op':'wait_signal','rank':50,'flag':'f','peer':0}|{'op':'signal','rank':50,'flag':'f','peer':0}|"
     "{'op':'wait_signal','rank':0,'stream':'b','flag':'f','peer':50}|{'op':'kernel','rank':0,'stream':'b','reads':['x'"
     "]}|"
     "{'op':'kernel','rank':0,'stream':'c','reads':['x']}",
     "race RAW x 4 10", "", "rank 0"},
    {"{'skew':1,'ranks':65536}" BUFFERS "{'op':'all_reduce','stream':'c','src':'x','dst':'x'}|{'op':'memcpy','src':{'"
     "buf':'x','gpu':'-1'},'dst':{'buf':'y','bytes':64}}",
     "race RAW x 4 5", "", "all 65,536 ranks"},
    {"{'skew':1,'ranks':4096}" BUFFERS WRITE("a", "'x'") "{'op':'all_reduce','stream':'a','bytes':4}|" WRITE("b",
                                                                                                             "'x'"),
     "race WAW x 4 6", "", "all 4,096 ranks"},
    // With flags, every rank is stepped.
    {"{'skew':1,'ranks':4096}" BUFFERS WRITE("a", "'x'") "{'op':'all_reduce','stream':'a','bytes':4}|" WRITE(
         "b", "'x'") "{'op':'write_value','flag':'v','value':1}|{'op':'wait_value','flag':'v','value':1}",
     "race WAW x 4 6", "", "at least ranks 0-3"},
    // Long programs that stall early.
    {TWO "{'op':'repeat','count':2e5}|{'op':'send','src':'x','peer':'+1'}|{'op':'recv','bytes':64,'peer':'-1'}|{'op':'"
         "end'}",
     "deadlock", "", "a cycle"},
    {TWO "{'op':'repeat','count':2e5}|{'op':'all_reduce','rank':0,'bytes':8}|{'op':'kernel'}|{'op':'end'}", "deadlock",
     "", "0 of these calls, against 200,000"},
    {ONE "{'op':'wait_signal','flag':'f'}|{'op':'repeat','count':3e5}|{'op':'kernel'}|{'op':'end'}|{'op':'signal','"
         "stream':'s','flag':'f'}",
     "clean", "", NULL},

    {TWO "{'op':'wait_value','flag':'f','value':1}", "deadlock", "", "stays at 0"},
    // The wait may see either write, and only one of them comes after the kernel.
    {ONE WRITE("a", "'x'") "{'op':'write_value','stream':'a','flag':'f','value':1}|{'op':'write_value','stream':'b','"
                           "flag':'f','value':1}|"
                           "{'op':'wait_value','flag':'f','value':1}|{'op':'kernel','reads':['x']}",
     "race RAW x 4 8", "", ""},
    {ONE WRITE("a",
               "'x'") "{'op':'write_value','stream':'a','flag':'f','value':1}|{'op':'wait_value','flag':'f','value':1}|"
                      "{'op':'kernel','reads':['x']}|{'op':'write_value','stream':'b','flag':'f','value':1}",
     "race RAW x 4 7", "", "It happens when write_value (line 8"},
    {"{'skew':1,'ranks':12}|{'op':'write_value','flag':'f','value':1,'peer':0}|{'op':'wait_value','rank':0,'flag':'f','"
     "value':1}",
     "unknown", "unexplored", "budget"},
};

static void try_case(const void *index) {
    size_t i = GPOINTER_TO_SIZE(index);
    g_autoptr(SkewTrace) trace = test_trace(CASES[i].trace);
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewCheck) check = skew_check(trace, 0, &error);
    g_assert_no_error(error);
    g_autofree char *findings = test_findings(check);
    g_assert_cmpstr(findings, ==, CASES[i].findings);
    g_autoptr(GString) warnings = g_string_new(NULL);
    for (size_t w = 0; skew_check_warning(check, w); w++)
        g_string_append_printf(warnings, "%s%s", w ? " " : "", skew_check_warning(check, w)->kind);
    g_assert_cmpstr(warnings->str, ==, CASES[i].warnings);
    if (CASES[i].says)
        assert_contains(
            (skew_check_finding(check, 0) ? skew_check_finding(check, 0) : skew_check_warning(check, 0))->message,
            CASES[i].says);
}

// The largest clock of any access, which is what an op's cost follows.
static uint32_t largest_clock(const char *path, uint32_t gpus) {
    g_autoptr(SkewTrace) trace = skew_trace_open(path, NULL, NULL);
    g_autoptr(SkewCheck) check = skew_check(trace, gpus, NULL);
    g_assert_null(check->exact_homes);
    g_autoptr(Findings) findings = findings_new(trace->program, gpus);
    g_autoptr(Reference) reference =
        reference_new(check->plan, &(StepperOptions){.footprints = true, .clocks = true}, findings, NULL);
    uint32_t largest = 0;
    for (const Node *node = NULL; reference_next(reference, &node, NULL) && node;)
        largest = MAX(largest, node->start.clock ? node->start.clock->count : 0);
    return largest;
}

static void clocks_do_not_grow_with_gpus(void) {
    const char *const paths[] = {"tests/data/cases/founding/xla-19555.nccl.jsonl", "traces/xla-19555.fixed.jsonl",
                                 "traces/pytorch-113895.fixed.jsonl"};
    for (size_t i = 0; i < G_N_ELEMENTS(paths); i++)
        g_assert_cmpuint(largest_clock(paths[i], 128), ==, largest_clock(paths[i], 8));
}

static void a_counter_takes_one_pass(void) {
    g_autoptr(GString) text = g_string_new("{'skew':1,'ranks':8}" BUFFERS);
    for (int count = 1; count <= 2000; count++)
        g_string_append_printf(text,
                               "{'op':'write_value','flag':'f','value':%d,'peer':'+1'}|{'op':'wait_value','stream':'s',"
                               "'flag':'f','value':%d}|",
                               count, count);
    g_autoptr(SkewTrace) trace = test_trace(text->str);
    g_autoptr(Plan) plan = plan_new(trace->program, 0, NULL);
    g_autoptr(Findings) findings = findings_new(trace->program, plan->ranks);
    g_autoptr(GArray) pairs = g_array_new(false, false, sizeof(Ordering));
    Choices choices = {pairs, false};
    g_autoptr(Reference) reference =
        reference_new(plan, &(StepperOptions){.clocks = true, .choices = &choices}, findings, NULL);
    const Node *node = NULL;
    g_assert_true(reference_next(reference, &node, NULL) && !node);
    g_assert_cmpuint(pairs->len + choices.lost + findings->all->len, ==, 0);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; i < G_N_ELEMENTS(CASES); i++) {
        g_autofree char *name = g_strdup_printf("/check/case/%zu", i);
        g_test_add_data_func(name, GSIZE_TO_POINTER(i), try_case);
    }
    g_test_add_func("/check/clocks", clocks_do_not_grow_with_gpus);
    g_test_add_func("/check/counter", a_counter_takes_one_pass);
    return g_test_run();
}
