// Bad input gets its place, its cause and its cure. Good input reads the same however it was saved.
#include "sim/base/input.h"
#include "tests/support/support.h"

#include <string.h>
#include <zlib.h>

#define HEAD "{'skew':1,'ranks':2}|{'op':'alloc','buf':'x','bytes':64}|"
#define CAPTURE HEAD "{'op':'capture_begin','stream':'s','graph':'g'}|"

static const struct {
    const char *trace;
    uint32_t line;
    const char *says;
} BAD[] = {
    {"", 1, "the trace is empty"},
    {"{'op':'kernel'}", 1, "its header is missing"},
    {"[1]", 1, "make each line one object"},
    {"{'skew':2,'ranks':1,'new':1}", 1, "upgrade skew"},
    {"{'skew':1}", 1, "needs the field `ranks`"},
    {"{'skew':1,'ranks':0}", 1, "from 1 to the limit of 262,144"},
    {"{'skew':1,'ranks':1e9}", 1, "limit of 262,144"},
    {"{'skew':1,'ranks':1,'compete':false}", 1, "did you mean `complete`?"},
    {HEAD "{'skew':1,'ranks':2}", 3, "a second header"},
    {HEAD "|# note|{'op':'kernel','writse':['x']}", 5, "did you mean `writes`?"},
    {HEAD "# note\r\r {'op':'kernel','writes':['x']}", 3, "runs on into a record"},
    {"# one\r# two\r{'skew':1,'ranks':1}\r", 1, "runs on into a record"},
    {HEAD "{'op':'allreduce'}", 3, "did you mean `all_reduce`?"},
    {HEAD "{'name':'k'}", 3, "has no `op`"},
    {HEAD "{'op':'kernel','us':1", 3, "stops short"},
    {HEAD "{'op':'kernel',}", 3, "remove the comma"},
    {HEAD "{'op':'kernel','reads':['x', ],'us':1}", 3, "remove the comma"},
    {HEAD "{'op':'kernel'}\r{'op':'kernel'}", 3, "a bare CR"},
    {"[|{'skew':1,'ranks':1}|]", 1, "one whole object on each line"},
    {HEAD "{'op':'kernel'} x", 3, "not valid JSON at column 17"},
    {HEAD "{'op':'kernel','name':'a\\u0000b'}", 3, "\\u0000"},
    {HEAD "{'op':'kernel','reads':['x'],'reads':[]}", 3, "given twice"},
    {HEAD "{'op':'kernel','us':-1}", 3, "a number from 0"},
    {HEAD "{'op':'kernel','us':1e999}", 3, "too large"},
    {HEAD "{'op':'kernel','reads':'x'}", 3, "a list of regions"},
    {HEAD "{'op':'kernel','reads':[3]}", 3, "a buffer's name"},
    {HEAD "{'op':'kernel','dtype':'bfloat'}", 3, "use one of: fp64"},
    {HEAD "{'op':'kernel','at':[1]}", 3, "a list of strings"},
    {HEAD "{'op':'kernel','reads':[{'buf':'x','ofset':1}]}", 3, "did you mean `offset`?"},
    {HEAD "{'op':'kernel','reads':[{'buf':'x','offset':60,'bytes':5}]}", 3, "ends at byte 65, outside `x`"},
    {HEAD "{'op':'kernel','reads':[{'buf':'x','offset':65}]}", 3, "outside `x`"},
    {HEAD "{'op':'kernel','reads':[{'buf':'x','bytes':1,'count':4e15,'stride':4e15}]}", 3, "outside `x`"},
    {HEAD "{'op':'kernel','reads':['X']}", 3, "did you mean `x`?"},
    {HEAD "{'op':'kernel','reads':[{'buf':'y','gpu':'+1'}]}|{'op':'alloc','buf':'y','bytes':1}", 3, "no buffer `y`"},
    {HEAD "{'op':'alloc','buf':'y','bytes':1.5}", 3, "a whole number"},
    {HEAD "{'op':'alloc','buf':'y','bytes':'64'}", 3, "without quotes"},
    {HEAD "{'op':'view','buf':'v','of':'x','bytes':8}|{'op':'memset','dst':{'buf':'v','bytes':9}}", 4, "outside `v`"},
    {HEAD "{'op':'view','buf':'v','of':'x'}|{'op':'free','buf':'v'}", 4, "free `x`"},
    {HEAD "{'op':'free','buf':'x'}|{'op':'free','buf':'x'}", 4, "already freed on line 3"},
    {HEAD "{'op':'repeat','count':2}|{'op':'free','buf':'x'}|{'op':'end'}", 4, "in an earlier iteration"},
    {HEAD "{'op':'kernel','rank':2}", 3, "no rank 2 among 2"},
    {HEAD "{'op':'kernel','rank':[0,0]}", 3, "lists 0 twice"},
    {HEAD "{'op':'kernel','gpu':5}", 3, "no GPU 5"},
    {HEAD "{'op':'send','src':'x','peer':-1}", 3, "a relative one in quotes"},
    {HEAD "{'op':'send','src':'x'}", 3, "needs the field `peer`"},
    {HEAD "{'op':'all_reduce'}", 3, "has no size"},
    {HEAD "{'op':'all_reduce','src':'x','dst':'x','bytes':3}", 3, "the larger region has 64"},
    {HEAD "{'op':'all_reduce','bytes':4,'comm':'tp'}", 3, "unknown communicator `tp`"},
    {HEAD "{'op':'comm','comm':'c','ranks':[0]}|{'op':'comm','comm':'c','ranks':[1]}", 4, "other members"},
    {HEAD "{'op':'comm','comm':'c','ranks':[0]}|{'op':'barrier','comm':'c','rank':1}", 4, "GPU 1 is no member"},
    {HEAD "{'op':'comm','comm':'c','ranks':[1]}|{'op':'broadcast','comm':'c','root':0,'bytes':4}", 4, "count all GPUs"},
    {HEAD "{'op':'wait_value','flag':'f','value':1,'cmp':'>'}", 3, "unknown cmp"},
    {HEAD "{'op':'repeat','count':2}", 3, "never closed"},
    {HEAD "{'op':'end'}", 3, "closes no `repeat`"},
    {HEAD "{'op':'repeat','count':1e9}|{'op':'repeat','count':1e9}", 4, "limit of 10,000,000,000 ops"},
    {HEAD "{'op':'repeat','count':9e9}|{'op':'kernel'}|{'op':'end'}", 3, "limit of 10,000,000,000 ops"},
    {HEAD "{'op':'group_start'}", 3, "never closes this group"},
    {HEAD "{'op':'group_end'}", 3, "no open group"},
    {HEAD "{'op':'capture_begin','graph':'g'}", 3, "cannot capture on the `default` stream"},
    {HEAD "{'op':'capture_end','stream':'s'}", 3, "no capture began"},
    {HEAD "{'op':'graph_launch','graph':'g'}", 3, "no graph `g`"},
    {CAPTURE, 3, "never ends this capture"},
    {CAPTURE "{'op':'capture_begin','stream':'s','graph':'h'}", 4, "still in the capture of line 3"},
    {CAPTURE "{'op':'alloc','stream':'s','buf':'y','bytes':1}", 4, "cannot hold an `alloc`"},
    {CAPTURE "{'op':'free','stream':'s','buf':'x'}", 4, "cannot hold a `free`"},
    {CAPTURE "{'op':'alloc','buf':'h','bytes':64,'space':'pageable'}|{'op':'memcpy','stream':'s','src':'h','dst':'x'}",
     5, "pageable"},
    {CAPTURE "{'op':'repeat','count':1000}|{'op':'kernel','stream':'s'}|{'op':'end'}|{'op':'capture_end','stream':'s'}|"
             "{'op':'repeat','count':1e9}|{'op':'graph_launch','graph':'g'}|{'op':'end'}",
     9, "these launches come to more"},
    {HEAD "{'op':'record','event':'e'}|{'op':'record','event':'e','stream':'s'}|{'op':'wait','event':'e','from':'+1'}",
     4, "its own event"},
    // An invalid line is no less so for standing behind a deadlock.
    {HEAD
     "{'op':'await','flag':'f'}|{'op':'repeat','count':2e5}|{'op':'kernel'}|{'op':'end'}|{'op':'memset','dst':'y'}",
     7, "no buffer `y`"},
};

static void expect_refusal(const char *text, uint32_t line, const char *says) {
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewTrace) trace = skew_trace_parse("bad.jsonl", text, &error);
    g_autoptr(SkewCheck) check = trace ? skew_check(trace, 0, &error) : NULL;
    g_autofree char *place = g_strdup_printf("bad.jsonl:%u: ", line);
    assert_contains(error ? error->message : text, says);
    assert_contains(error ? error->message : "", place);
    assert_contains(error ? error->message : "", "; ");
}

static void bad_input_is_refused(void) {
    for (size_t i = 0; i < G_N_ELEMENTS(BAD); i++) {
        g_autofree char *text = test_text(BAD[i].trace);
        expect_refusal(text, BAD[i].line, BAD[i].says);
    }
}

static void size_limits_hold(void) {
    g_autoptr(GString) nested = g_string_new("{\"skew\":1,\"ranks\":1}");
    for (int i = 0; i < 65; i++)
        g_string_append(nested, "\n{\"op\":\"repeat\",\"count\":1}");
    expect_refusal(nested->str, 66, "limit of 64");
    g_autofree char *brackets = g_strnfill(100000, '['), *endless = g_strnfill(INPUT_MAX_LINE_BYTES + 1, 'x');
    expect_refusal(brackets, 1, "nest at most 1000 deep");
    expect_refusal(endless, 1, "limit of 16 MiB");
    expect_refusal("{\"skew\":1,\"ranks\":1}\n{\"op\":\"kernel\",\"name\":\"caf\xe9\"}", 2, "save the file as UTF-8");
}

static void fixed_ranks_refuse_another_count(void) {
    g_autoptr(SkewTrace) trace = test_trace("{'skew':1,'ranks':2,'fixed_ranks':true}");
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewCheck) same = skew_check(trace, 2, NULL);
    g_assert_nonnull(same);
    g_assert_null(skew_check(trace, 4, &error));
    assert_contains(error->message, "exactly 2 GPUs");
}

static const char RACY[] = "# a note\n{'skew':1,'ranks':1.0,'x_tool':{'any':[1]}}\n\n{'op':'alloc','buf':'größe 梯度 "
                           "🙂','bytes':1048576.0}\n"
                           "{'op':'memset','dst':{'buf':'größe 梯度 🙂','x_why':0,'bytes':1e3}}\n"
                           "  {'op':'kernel','stream':'s','reads':['gr\\u00f6\\u00dfe 梯度 \\ud83d\\ude42']}  ";

static void expect_racy(const char *bytes, size_t length) {
    g_autofree char *path = test_file("saved", bytes, (gssize)length);
    g_autoptr(GError) error = NULL;
    g_autoptr(SkewTrace) trace = skew_trace_open(path, NULL, &error);
    g_assert_no_error(error);
    g_autoptr(SkewCheck) check = skew_check(trace, 0, NULL);
    g_autofree char *found = test_findings(check);
    g_assert_cmpstr(found, ==, "race RAW größe 梯度 🙂 5 6");
}

// In two members, as `cat a.gz b.gz` makes it.
static GBytes *gzip(const char *bytes, size_t length) {
    g_autofree char *path = test_file("packed", "", 0);
    for (size_t half = 0; half < 2; half++) {
        gzFile file = gzopen(path, "ab");
        gzwrite(file, bytes + half * (length / 2), (unsigned)(half ? length - length / 2 : length / 2));
        gzclose(file);
    }
    char *packed = NULL;
    g_assert_true(g_file_get_contents(path, &packed, &length, NULL));
    return g_bytes_new_take(packed, length);
}

static void encodings_read_alike(void) {
    const char *const encodings[] = {"UTF-8", "UTF-16LE", "UTF-16BE", "UTF-32LE", "UTF-32BE"};
    // The padding makes characters straddle the reader's chunks.
    g_autoptr(GString) padding = g_string_new("# a note");
    for (int i = 0; i < 40000; i++)
        g_string_append(padding, "🙂.");
    for (size_t form = 0; form < 4 * G_N_ELEMENTS(encodings); form++) {
        g_autofree char *plain = test_text(RACY);
        g_autoptr(GString) text = g_string_new(plain);
        g_string_replace(text, "# a note", padding->str, 1);
        if (form & 1)
            g_string_replace(text, "\n", "\r\n", 0);
        if (form & 2)
            g_string_prepend(text, "\xEF\xBB\xBF");
        gsize length = 0;
        g_autofree char *bytes = g_convert(text->str, -1, encodings[form / 4], "UTF-8", NULL, &length, NULL);
        expect_racy(bytes, length);
        g_autoptr(GBytes) packed = gzip(bytes, length);
        expect_racy(g_bytes_get_data(packed, NULL), g_bytes_get_size(packed));
    }
}

// Whole lines may be missing from it, so it must not get a verdict.
static void a_cut_gzip_is_refused(void) {
    g_autofree char *text = test_text(RACY);
    g_autoptr(GBytes) packed = gzip(text, strlen(text));
    g_autofree char *path = test_file("cut.gz", g_bytes_get_data(packed, NULL), (gssize)g_bytes_get_size(packed) - 6);
    g_autoptr(GError) error = NULL;
    g_assert_null(skew_trace_open(path, NULL, &error));
    assert_contains(error->message, "cut short");
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/format/bad", bad_input_is_refused);
    g_test_add_func("/format/limits", size_limits_hold);
    g_test_add_func("/format/fixed-ranks", fixed_ranks_refuse_another_count);
    g_test_add_func("/format/encodings", encodings_read_alike);
    g_test_add_func("/format/cut-gzip", a_cut_gzip_is_refused);
    return g_test_run();
}
