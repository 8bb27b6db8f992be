// Hostile names, in every kind of input and in the paths of files, stay text in all that every command writes.
#include "tests/import/chakra_writer.h"
#include "tests/support/harmless.h"
#include "tests/support/support.h"

#include <string.h>
#include <unistd.h>

// A formula, markup, a format, terminal codes of 7 and 8 bits, and an override of direction. Inputs have @ for it.
#define HOSTILE                                                                                                        \
    "=EVIL()<img src=x><!--%s%n\x1b[2J\xc2\x9b"                                                                        \
    "31m\x7f\xe2\x80\xae"
#define HOSTILE_JSON HOSTILE "</script>\\\",\\n\\t\\r\\u001b]0;\\u0007\\u2066\\u0085"
// A path may also be no UTF-8. Commands have @ for it.
#define HOSTILE_PATH HOSTILE "\xff\t\n\""

static char *fill(const char *text, const char *name) {
    g_auto(GStrv) parts = g_strsplit(text, "@", -1);
    return g_strjoinv(name, parts);
}

static void put(const char *ending, const char *quoted, const char *name) {
    g_autofree char *plain = test_text(quoted), *text = fill(plain, name),
                    *file = g_strconcat(HOSTILE_PATH, ending, NULL);
    g_free(test_file(file, text, -1));
}

static void put_traces(void) {
#define HEAD                                                                                                           \
    "{'skew':1,'ranks':2,'name':'@','assumes':['@'],'warnings':['@']}|# @|{'op':'comm','comm':'@','ranks':[0,1]}|"
#define ANY "'name':'@','at':['@:1 in @','@'],'thread':'@'"
    put(".race",
        HEAD "{'op':'alloc','buf':'@','bytes':4096," ANY "}|{'op':'view','buf':'@v','of':'@'," ANY "}|"
             "{'op':'wait','event':'@','stream':'@'," ANY "}|{'op':'kernel','us':50,'stream':'@','writes':['@']," ANY
             "}|"
             "{'op':'all_reduce','comm':'@','tag':'@','stream':'@2','src':'@v','dst':'@v'," ANY "}|"
             "{'op':'kernel','stream':'@3','reads':[{'buf':'@','guessed':true,'gpu':'+1'}]," ANY "}|"
             "{'op':'free','buf':'@','stream':'@4'," ANY "}",
        HOSTILE_JSON);
    put(".hang",
        HEAD "{'op':'wait_value','flag':'@','value':1,'stream':'@'," ANY "}|{'op':'wait_signal','flag':'@'," ANY "}|"
             "{'op':'await','flag':'@'," ANY "}",
        HOSTILE_JSON);
    put(".mismatch",
        HEAD "{'op':'all_reduce','comm':'@','rank':0,'tag':'@','bytes':8," ANY "}|"
             "{'op':'all_reduce','comm':'@','rank':1,'tag':'@2','bytes':8," ANY "}",
        HOSTILE_JSON);
    put(".capture",
        HEAD "{'op':'capture_begin','graph':'@','stream':'@'," ANY "}|{'op':'stream_sync','stream':'@'," ANY "}|"
             "{'op':'capture_end','stream':'@'," ANY "}",
        HOSTILE_JSON);
    put(".untitled",
        "{'skew':1,'ranks':1,'complete':false,'fixed_ranks':'@',"
        "'recorded':{'ranks':[0],'gpu_span_us':9,'gpu':'@'}}|"
        "{'op':'kernel','us':1," ANY "}",
        HOSTILE_JSON);
    put(".bad", "{'skew':1,'ranks':1}|{'op':'@'}", HOSTILE_JSON);
    put(".broken", "{'skew':1,'ranks':1}|@", HOSTILE);
}

static void put_imports(void) {
    put(".profile",
        "{'deviceProperties':[{'name':'@'}],'distributedInfo':{'rank':0,'world_size':2},'traceEvents':["
        "{'ph':'X','cat':'cuda_runtime','name':'@','tid':'@','ts':1,'dur':1,'args':{'correlation':1}},"
        "{'ph':'X','cat':'kernel','name':'@\xff','ts':3,'dur':9,'args':{'stream':7,'correlation':1}},"
        "{'ph':'X','cat':'kernel','name':'nccl@','ts':20,'dur':9,'args':{'stream':8,'Collective "
        "name':'allreduce','Process Group Name':'@'}}]}",
        HOSTILE_JSON);
    put(".gpu_after_optimizations.txt",
        "HloModule f, is_scheduled=true|ENTRY e {|p = f32[1] parameter(0)|"
        "ROOT c = f32[1] custom-call(p), custom_call_target='@', metadata={op_name='@' source_file='@' "
        "source_line=1}|}",
        HOSTILE);
    put(".gpu_after_optimizations-buffer-assignment.txt",
        "allocation 0: size 8, parameter 0:| value: <0 p 0> (size=4,offset=0)| value: <1 c 0> (size=4,offset=4)|"
        "<0 p>| positions:|  p| from instruction: p = f32[1] parameter(0), metadata={op_name='@'}|<1 c>| positions:|  "
        "c",
        HOSTILE);
    g_autoptr(GString) chakra = chakra_file_new();
    chakra_file_add(chakra, (ChakraNode){1, CHAKRA_COMPUTE, .us = 5, .name = HOSTILE_PATH});
    chakra_file_add(chakra,
                    (ChakraNode){2, CHAKRA_COLLECTIVE, {1}, .us = 5, .name = HOSTILE_PATH, .group = HOSTILE_PATH});
    g_free(test_file(HOSTILE_PATH ".et", chakra->str, (gssize)chakra->len));
    put(".model", "{'model_type':'@','n_layer':1,'n_embd':8,'n_head':1,'n_inner':8,'vocab_size':8}", HOSTILE_JSON);
}

static void put_others(void) {
    put(".system", "{'skew_system':1,'name':'@','description':'@','net.gb_per_s':5,'sources':{'net':'@'}}",
        HOSTILE_JSON);
    put(".witness", "{'skew_witness':1,'note':'@','system':'@','delays':[{'line':7,'name':'@','at':'end','us':5}]}",
        HOSTILE_JSON);
    put(".known",
        "{'skew_suppressions':1}|{'kind':'race','hazard':'RAW','buffer':'@','first':{'name':'@'},'second':{'name':'@'},"
        "'reason':'@'}",
        HOSTILE_JSON);
    put(".hw",
        "{'skew_hw':1,'source':'synthetic','trace':'@','system':'@','software':'@','gpus':2,'devices':['@'],'"
        "collectives':'ring',"
        "'outcome':'error','error':'@','runs':1,'time_us':9,'notes':['@'],'ops':[{'line':7,'work':'kernel','us':9,'"
        "alone':true}],"
        "'incidents':[{'line':8,'kind':'wrong_data','buffer':'@','message':'@'}],'stuck':[{'line':8,'message':'@'}]}",
        HOSTILE_JSON);
    put(".csv", "collective,gpus,bytes,time_us|all_reduce,2,1024,20", HOSTILE);
    put(".topology", "GPU0 GPU1 @|GPU0 X NV2 PIX|GPU1 NV2 X PIX", "EVIL\xc2\x9b\xe2\x80\xae");
}

static void assert_page_is_harmless(const char *page) {
    assert_harmless(page, SKEW_FORMAT_TEXT);
    g_assert_null(strstr(page, "<img"));
    g_assert_null(strstr(page, "<!--%s"));
    g_assert_null(strstr(page, "</script>\\\""));
}

// Runs a command, whose files are @.out and the like. Some of what it writes must have a name, or this would test
// nothing.
static void drive(const char *command, bool refused) {
    g_autofree char *line = fill(command, "'" HOSTILE_PATH "'");
    g_test_message("skew %s", command);
    g_auto(Ran) ran = test_skew("%s", line);
    SkewFormat format = strstr(command, "--csv")    ? SKEW_FORMAT_CSV
                        : strstr(command, "--json") ? SKEW_FORMAT_JSON
                                                    : SKEW_FORMAT_TEXT;
    assert_harmless(ran.err, SKEW_FORMAT_TEXT);
    if ((ran.status == 2) != refused)
        g_error("it exited with %d: %s", ran.status, ran.err);
    assert_harmless(ran.out, refused ? SKEW_FORMAT_TEXT : format);
    bool named = strstr(ran.out, "EVIL") || strstr(ran.err, "EVIL");
    const char *const files[] = {HOSTILE_PATH ".html", HOSTILE_PATH ".out", HOSTILE_PATH ".json"};
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autofree char *text = NULL;
        if (!g_file_get_contents(files[i], &text, NULL, NULL))
            continue;
        if (i == 0)
            assert_page_is_harmless(text);
        else
            assert_harmless(text, i == 1 ? SKEW_FORMAT_TEXT : SKEW_FORMAT_JSON);
        named |= strstr(text, "EVIL") != NULL;
        remove(files[i]);
    }
    g_assert_true(named);
}

static void drive_both_ways(const char *command) {
    g_autofree char *json = g_strconcat(command, " --json", NULL);
    drive(command, false);
    drive(json, false);
}

static void programs(const void *input) {
    const char *const commands[] = {"check --html @.html --sarif @.json --write-suppressions @.out --reason @",
                                    "run --system @.system --html @.html --timeline @.json",
                                    "explore --runs 1 --html @.html --witness @.json", "fix -o @.out",
                                    "sweep --runs 1 --system @.system,a100-sxm --html @.html"};
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++) {
        g_autofree char *command = g_strjoin(" ", commands[i], input, NULL);
        drive_both_ways(command);
    }
    g_autofree char *csv = g_strconcat("sweep --runs 1 --csv --system @.system,a100-sxm ", input, NULL),
                    *import = g_strconcat("import -o @.out ", input, NULL);
    drive(csv, false);
    drive(import, false);
}

static void other_inputs(void) {
    const char *const commands[] = {"check @.race @.hang --suppress @.known --sarif @.json --write-suppressions @.out",
                                    "run @.race --delays @.witness --html @.html",
                                    "sweep @.race --gpus 2 --runs 1 --out @.points",
                                    "compare @.race @.hw --html @.html",
                                    "run gen:ddp --gpus 2 --set work.model=@.model --html @.html",
                                    "fix --prune @.race -o @.out",
                                    "system show @.system",

                                    "collective all_reduce --bytes 1K --gpus 16 --system @.system",
                                    "calibrate @.csv --system @.system --fit nvlink.gb_per_s -o @.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        drive_both_ways(commands[i]);
    drive("sweep gen:ddp --gpus 2 --vary work.model=@.model,gpt2 --csv --html @.html", false);
    drive("system import @.topology -o @.json", false);
    drive("gen ddp --set work.model=@.model -o @.out", false);
}

static void errors(void) {
    const char *const commands[] = {"@",
                                    "check --EVIL\x1b[2J",
                                    "check @",
                                    "check @.bad",
                                    "import @.broken -o -",
                                    "check @.race @.bad --sarif @.json",
                                    "check @.untitled --gpus 2",
                                    "check @.race --gpus @",
                                    "check gen:@",
                                    "check @.race --suppress @.broken",
                                    "run @.race --set EVIL\x1b[2J=@",
                                    "run @.race --set net.layout=@",
                                    "run @.race --system @",
                                    "run @.race --delays @.system",
                                    "run @.race --html @/@",
                                    "sweep @.race --vary EVIL\x1b[2J=@",
                                    "sweep @.race --vary net.gb_per_s=@",
                                    "sweep gen:ddp --vary work.model=@,gpt2 --gpus 2 --html @.html",
                                    "collective @",
                                    "calibrate @.broken -o @.json",
                                    "system @",
                                    "system import @.broken -o @.json",
                                    "compare @.race @.broken",
                                    "gen @",
                                    "record -o @.out -- @",
                                    "hw @.bad -o @.json"};
    for (size_t i = 0; i < G_N_ELEMENTS(commands); i++)
        drive(commands[i], true);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    put_traces();
    put_imports();
    put_others();
    g_autofree char *beside = test_file("beside", "", 0), *folder = g_path_get_dirname(beside);
    g_assert_cmpint(chdir(folder), ==, 0);
    const char *const inputs[] = {"@.race",     "@.hang",    "@.mismatch", "@.capture",
                                  "@.untitled", "@.profile", "@.et",       "@.gpu_after_optimizations.txt"};
    for (size_t i = 0; i < G_N_ELEMENTS(inputs); i++) {
        g_autofree char *name = g_strconcat("/names/", inputs[i] + strlen("@."), NULL);
        g_test_add_data_func(name, inputs[i], programs);
    }
    g_test_add_func("/names/other-inputs", other_inputs);
    g_test_add_func("/names/errors", errors);
    return g_test_run();
}
