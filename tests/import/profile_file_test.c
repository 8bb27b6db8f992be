// Reading PyTorch profiles: their spellings over the years, their damage, and files that must be refused.
#include "tests/import/profile_sketch.h"

#include <string.h>
#include <zlib.h>

#define KERNEL(ts) "{'ph':'X','cat':'kernel','name':'k','pid':0,'tid':7,'ts':" #ts ",'dur':10,'args':{'stream':7}}"
#define NAMED(name) "{'ph':'X','cat':'kernel','name':'" name "','pid':0,'tid':7,'ts':120,'dur':10,'args':{'stream':7}}"
#define WITH(rest) "{'ph':'X','cat':'kernel','name':'k','pid':0,'tid':7," rest

static char *profile_of(const char *quoted) {
    g_autofree char *text = test_text(quoted);
    return test_file("profile.json", text, -1);
}

static void assert_warns(const char *path, const char *warning) {
    g_auto(Ran) ran = test_skew("import %s", path);
    g_assert_cmpint(ran.status, ==, 0);
    assert_contains(ran.err, warning);
}

// Each stands between two sound kernels, and then last, before the key that gives the rank.
static void damage_costs_no_neighbour(void) {
    const struct {
        const char *event;
        int skipped, repaired;
    } cases[] = {
        {NAMED("say 'hi', 'there'"), 0, 1},
        {NAMED("one ' quote"), 0, 1},
        {NAMED("two|lines"), 0, 1},
        {NAMED("C:\\Users\\x"), 0, 1},
        {NAMED("ends in \\"), 0, 1},
        {NAMED("bell\a and tab\t"), 0, 1},
        {NAMED("bad \xFF\xC3"), 0, 1},
        {WITH("'ts':120,'dur':10,'args':{'stream':7,'occupancy':N/A}}"), 0, 1},
        {WITH("'ts':120,'dur':10,'args':{'stream':7,'rate':inf,'x':,}}"), 0, 1},
        {WITH("'ts':120,'dur':10,'args':{'stream':7,'inputs':['a 'b' c','d']}}"), 0, 1},
        {NAMED("{'a':'b','c':1}"), 1, 0},
        {WITH("'ts':N/A,'dur':10}"), 1, 0},
        {WITH("'ts':120,'dur':-10}"), 1, 0},
        {WITH("'ts':1e300,'dur':10}"), 1, 0},
        {WITH("'ts':120}"), 1, 0},
        {WITH("'ts':120,'dur':10,'args':{'stream':7}"), 1, 0},
        {WITH("'ts':120,'dur':10,'args':{'grid':[1"), 1, 0},
        {WITH("'ts':120,'dur':10,'args':{'a':'cut"), 1, 0},
        {"{'ph':'X','name':'cut,|{'ph':'X','cat':", 2, 0},
        {"{'cat':'kernel','ts':120,'dur':10}", 1, 0},
        {"\x01\x02 garbage", 1, 0},
    };
    for (size_t i = 0; i < 2 * G_N_ELEMENTS(cases); i++) {
        const char *event = cases[i / 2].event;
        int kernels = 2 + cases[i / 2].repaired;
        g_test_message("%s", event);
        g_autofree char *text =
            g_strdup_printf("{'traceEvents':[|" KERNEL(100) ",|%s,|%s|],'distributedInfo':{'rank':1,'world_size':2}}",
                            i % 2 ? KERNEL(140) : event, i % 2 ? event : KERNEL(140));
        g_autofree char *path = profile_of(text);
        g_autoptr(cJSON) result = sketch_run(path, "");
        g_assert_cmpfloat(sketch_recorded(result, "kernels"), ==, kernels);
        g_assert_cmpfloat(sketch_recorded(result, "gpu_span_us"), ==, 50);
        g_assert_cmpfloat(sketch_recorded(result, "gpus"), ==, 2);
        g_autofree char *counts =
            g_strdup_printf("%d skipped, %d repaired", cases[i / 2].skipped, cases[i / 2].repaired);
        const char *warning =
            cJSON_GetObjectItem(cJSON_GetArrayItem(cJSON_GetObjectItem(result, "warnings"), 1), "message")->valuestring;
        assert_contains(warning, counts);
        assert_contains(warning, i % 2 ? "profile.json:4: " : "profile.json:3: ");
    }
}

static void names_survive_import(void) {
    g_autofree char *path =
        profile_of("{'traceName':'a'b.json','traceEvents':[" NAMED("a\\ud83d\\ude80\\u00e9\\n\\'\\u0000 \\q\xFF") "]}");
    g_auto(Ran) ran = test_skew("import %s", path);
    assert_contains(ran.out, "\"name\":\"a\xF0\x9F\x9A\x80\xC3\xA9\\n\\\"\xEF\xBF\xBD \\\\q\xEF\xBF\xBD\"");
    assert_contains(ran.out, "\"complete\":false");
}

static void spellings(void) {
    const struct {
        const char *text;
        double span_us;
    } cases[] = {
        // 2021: other categories, streams in `tid`, whole microseconds since the epoch, and events out of order
        {"{'traceEvents':[{'ph':'X','cat':'Memset','name':'m','pid':'0','tid':'stream "
         "8','ts':1610366662300521,'dur':2},"
         "{'ph':'X','cat':'Kernel','name':'k','pid':0,'tid':'stream "
         "7','ts':1610366662300501,'dur':7,'args':{'correlation':3}},"
         "{'ph':'X','cat':'Runtime','name':'cudaLaunchKernel','pid':1,'tid':'5','ts':1610366662300490,'dur':5,'args':{'"
         "correlation':3}},"
         "{'ph':'X','cat':'Memcpy','name':'Memcpy HtoH','pid':0,'tid':'stream 7','ts':1610366662300510,'dur':3}]}",
         22},
        {"{'displayTimeUnit':'ns','traceEvents':[" KERNEL(1700000000000000.001) "," KERNEL(1700000000000020.004) "]}",
         30.003},
        {"\xEF\xBB\xBF[" KERNEL(1e2) "," WITH("'ts':'200','dur':10}") "]", 110},
        {"{'traceEvents':[" KERNEL(0) "," KERNEL(50) "]}", 60},
        {"{'traceEvents':[" KERNEL(0) "," KERNEL(1700000000000000) "," KERNEL(1700000000000020) "]}", 30},
        {"{'traceEvents':[" KERNEL(0) "," KERNEL(5000000) "]}", 10},
        // Overlap on one stream, an op within another, and one of no length
        {"{'traceEvents':[" KERNEL(100) "," KERNEL(107) "," WITH("'ts':109,'dur':2}") "," WITH(
             "'ts':120,'dur':0}") "]}",
         20},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = profile_of(cases[i].text);
        g_assert_cmpfloat_with_epsilon(sketch_span(path, ""), cases[i].span_us, 1e-6);
    }
    g_autofree char *lost = profile_of(cases[4].text);
    assert_warns(lost, "whose time is 0");
    g_autofree char *cut = profile_of("{'traceEvents':[" KERNEL(100) ",{'ph':'X','na");
    assert_warns(cut, "is cut short");
}

// Bases that a double cannot tell apart.
static void bases_differ_between_files(void) {
    g_autofree char *folder = NULL;
    for (int rank = 0; rank < 2; rank++) {
        Sketch unused = sketch_begin(0);
        g_free(folder);
        folder = sketch_save_rank(&unused, "bases", rank, 0);
        g_autofree char *name = g_strdup_printf("bases/rank%d.json", rank);
        g_autofree char *text =
            test_text(rank ? "{'traceEvents':[" KERNEL(4) "],'baseTimeNanoseconds':1711964646000100001}"
                           : "{'baseTimeNanoseconds':1711964646000000000,'traceEvents':[" KERNEL(100) "]}");
        g_free(test_file(name, text, -1));
    }
    g_assert_cmpfloat_with_epsilon(sketch_span(folder, ""), 14.001, 1e-6);
}

static void folders(void) {
    const char *const names[] = {"mixed/b.json", "mixed/worker2.json", "mixed/worker2_again.json", "mixed/z.json"};
    g_autofree char *folder = NULL;
    for (int i = 0; i < 4; i++) {
        Sketch sketch = sketch_begin(i * 1e6);
        if (i < 3)
            sketch_kernel(&sketch, "k", 7, 10, 12, 5, "");
        g_autofree char *path = sketch_save(&sketch, names[i], 0, 0);
        folder = folder ? folder : g_path_get_dirname(path);
    }
    g_free(test_file("mixed/notes.json", "{}", -1));
    g_auto(Ran) ran = test_skew("run %s", folder);
    assert_contains(ran.out, "profile of ranks 0, 2 of 3");
    assert_contains(ran.err, "notes.json cannot be read as a profile");
    assert_contains(ran.err, "worker2_again.json is left out, since worker2.json has rank 2 too");
    assert_contains(ran.err, "z.json has no GPU work");
    assert_contains(ran.err, "they are taken to start with it");
}

static void systems(void) {
    const char *const cases[][4] = {{"Tesla V100-SXM2-16GB", "", "v100-dgx1", ""},
                                    {"NVIDIA H200", "", "h200-sxm", ""},
                                    {"NVIDIA A100 80GB PCIe", "", "a100-sxm", "is a PCIe card"},
                                    {"NVIDIA RTX A1000", "", "h100-sxm", "`NVIDIA RTX A1000` is unknown"},
                                    {"", "", "h100-sxm", "does not name it"},
                                    {"NVIDIA H200", "--system b200-sxm", "b200-sxm", ""},
                                    {"AMD Instinct MI300X", "--recorded-on h100-p5", "h100-p5", ""}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text =
            g_strdup_printf("{'traceEvents':[" KERNEL(5) "],'deviceProperties':[{'name':'%s'}],"
                                                         "'distributedInfo':{'rank':0,'world_size':2}}",
                            cases[i][0]);
        g_autofree char *path = profile_of(text), *title = g_strdup_printf("on 2 x %s:", cases[i][2]);
        g_auto(Ran) ran = test_skew("run %s %s", path, cases[i][1]);
        assert_contains(ran.out, title);
        assert_contains(ran.err, cases[i][3]);
        g_assert_true(*cases[i][3] || !strstr(ran.err, "--recorded-on"));
    }
}

// A gzip file of `head`, and then of at least `megabytes` of `piece` over and over.
static char *gzip_of(const char *head, const char *piece, int megabytes) {
    g_autofree char *path = test_file("member.gz", "", 0), *member = NULL;
    g_autoptr(GString) all = g_string_new(NULL);
    for (int part = 0; part < 2; part++) {
        g_autofree char *unit = test_text(part ? piece : head);
        g_autoptr(GString) text = g_string_new(unit);
        while (part && text->len < 1 << 20)
            g_string_append(text, unit);
        gzFile file = gzopen(path, "wb");
        g_assert_cmpint(gzwrite(file, text->str, (unsigned)text->len), ==, text->len);
        gzclose(file);
        size_t length = 0;
        g_free(member);
        g_assert_true(g_file_get_contents(path, &member, &length, NULL));
        for (int i = 0; i < (part ? megabytes : 1); i++)
            g_string_append_len(all, member, (gssize)length);
    }
    return test_file("bomb.json.gz", all->str, (gssize)all->len - (megabytes ? 0 : 9));
}

static void assert_refused(const char *path, const char *options, const char *message) {
    g_auto(Ran) ran = test_skew("run %s %s", path, options);
    g_assert_cmpint(ran.status, ==, 2);
    assert_contains(ran.err, message);
}

static void endless_files_are_refused(void) {
    const struct {
        const char *head, *piece;
        int megabytes;
        const char *message;
    } cases[] = {{"{'traceEvents':[{'ph':'X','name':'", "a", 2000, "limit of 16 MiB"},
                 {"{'traceEvents':[", " ", 2000, "with no event"},
                 {"{'traceEvents':[", KERNEL(5) ",", 2000, "repeats events"},
                 {"{'traceEvents':[", "{'a':", 2000, "more damage than events"},
                 {"{'traceEvents':[" KERNEL(5) "]}", " ", 0, "cut short"}};
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = gzip_of(cases[i].head, cases[i].piece, cases[i].megabytes);
        assert_refused(path, "", cases[i].message);
    }
}

static void refusals(void) {
    const char *const cases[][3] = {
        {"{'traceEvents':[]}", "", "no GPU work"},
        {"{'traceEvents':[{'ph':'X','cat':'cpu_op','ts':1,'dur':1},{'ph':'C','cat':'kernel','ts':1}]}", "",
         "no GPU work"},
        {"{'traceEvents':[" WITH("'ts':?}") "]}", "", "and is damaged"},
        {"{'traceEvents':[" KERNEL(5) "],'distributedInfo':{'rank':0,'world_size':1e9}}", "", "limit of 262,144 ranks"},
        {"[" KERNEL(5) "]", "--recorded-on mine", "give a built-in system"},
        {"[" KERNEL(5) "]", "--module m", "apply to an XLA dump"},
        {"{'skew':1,'ranks':1,'x_note':{'traceEvents':1}}", "--recorded-on h100-p5", "this is none"},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *path = profile_of(cases[i][0]);
        assert_refused(path, cases[i][1], cases[i][2]);
    }
}

// Whatever bytes of one event change, the others are read.
static void random_damage(void) {
    g_autoptr(GRand) random = g_rand_new_with_seed(5);
    g_autofree char *before = test_text("{'traceEvents':[|" KERNEL(100) ",|"),
                    *after = test_text(",|" KERNEL(140) "]}");
    for (int round = 0; round < 1000; round++) {
        g_autofree char *event =
            test_text("{'ph':'X','cat':'cpu_op','name':'a','ts':1,'args':{'dims':[[1],['b']],'c':'d'}}");
        for (int i = g_rand_int_range(random, 1, 4); i--;)
            event[g_rand_int_range(random, 0, (int)strlen(event))] = "\"{}[],:\\\n x"[g_rand_int_range(random, 0, 11)];
        g_autofree char *text = g_strconcat(before, event, after, NULL), *path = test_file("random.json", text, -1),
                        *out = NULL;
        size_t length = 0;
        FILE *stream = open_memstream(&out, &length);
        g_assert_true(skew_import(path, NULL, stream, NULL));
        fclose(stream);
        if (!strstr(out, "\"kernels\":2,"))
            g_error("a neighbour of %s is lost", event);
    }
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/profile-file/damage", damage_costs_no_neighbour);
    g_test_add_func("/profile-file/random-damage", random_damage);
    g_test_add_func("/profile-file/names", names_survive_import);
    g_test_add_func("/profile-file/spellings", spellings);
    g_test_add_func("/profile-file/bases", bases_differ_between_files);
    g_test_add_func("/profile-file/folders", folders);
    g_test_add_func("/profile-file/systems", systems);
    g_test_add_func("/profile-file/endless", endless_files_are_refused);
    g_test_add_func("/profile-file/refusals", refusals);
    return g_test_run();
}
