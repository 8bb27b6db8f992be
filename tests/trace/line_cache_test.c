// A line that comes again gives the ops that it would if it were parsed again.
#include "sim/trace/trace.h"
#include "tests/support/support.h"
#include "tests/twin/generate.h"
#include "tests/twin/seeds.h"

#include <string.h>

// The header, and then the other lines four times. With `distinct`, spaces make each time another text.
static SkewTrace *four_times(uint64_t seed, const char *text, bool distinct) {
    g_auto(GStrv) lines = g_strsplit(text, "\n", -1);
    g_autoptr(GString) all = g_string_new(lines[0]);
    for (int time = 0; time < 4; time++)
        for (char **line = lines + 1; *line; line++)
            if (!time || !strstr(*line, "\"size\""))
                g_string_append_printf(all, "\n%s%*s", *line, distinct ? time * 99 + (int)(line - lines) % 99 : 0, "");
    return seeds_parse(seed, all->str);
}

static void compare_ops(const Program *a, const Program *b, uint32_t index) {
    Op ops[2];
    memcpy(&ops[0], program_op(a, index), sizeof(Op));
    memcpy(&ops[1], program_op(b, index), sizeof(Op));
    g_assert_cmpuint(ops[0].region_count, ==, ops[1].region_count);
    for (uint32_t i = 0; i < ops[0].region_count; i++) {
        const Region *left = program_region(a, &ops[0], i), *right = program_region(b, &ops[1], i);
        g_assert_true(left->buffer == right->buffer && left->mode == right->mode);
        g_assert_cmpmem(&g_array_index(a->extents, Extent, left->extent), sizeof(Extent),
                        &g_array_index(b->extents, Extent, right->extent), sizeof(Extent));
    }
    ops[0].first_region = ops[1].first_region;
    g_assert_cmpmem(&ops[0], sizeof(Op), &ops[1], sizeof(Op));
    const Op *left = program_op(a, index), *right = program_op(b, index);
    g_assert_cmpuint(program_stack(a, left), ==, program_stack(b, right));
    g_assert_cmpuint(program_origin(a, left)->module, ==, program_origin(b, right)->module);
    g_assert_cmpfloat(program_measured_times(a, left).call_us, ==, program_measured_times(b, right).call_us);
}

static void compare(uint64_t seed, const char *text) {
    g_autoptr(SkewTrace) cached = four_times(seed, text, false), parsed = four_times(seed, text, true);
    g_assert_cmpuint(cached->program->ops->len, ==, parsed->program->ops->len);
    g_assert_true(cached->program->regions->len < parsed->program->regions->len || !parsed->program->regions->len);
    for (uint32_t i = 0; i < parsed->program->ops->len; i++)
        compare_ops(cached->program, parsed->program, i);
}

static void test_random_traces(void) {
    for (uint64_t seed = seeds_first(); seeds_remain(seed, 100); seed++) {
        g_autofree char *text = random_trace(seed, RANDOM_ALL);
        compare(seed, text);
    }
}

static void test_what_is_kept_beside_an_op(void) {
    g_autofree char *text = test_text(
        "{'skew':1,'ranks':4}|{'op':'comm','comm':'tp','ranks':[0,1,2,3],'size':2}|{'op':'alloc','buf':'x','bytes':8}|"
        "{'op':'kernel','us':1,'reads':['x'],'at':['a.py:1','b.py:2'],'module':'m','call_us':3}|"
        "{'op':'repeat','count':0}|{'op':'kernel','us':2}|{'op':'end'}|{'op':'kernel','us':2}|"
        "{'op':'all_reduce','comm':'tp','src':'x','dst':'x'}");
    compare(0, text);
}

int main(int argc, char **argv) {
    g_test_init(&argc, &argv, NULL);
    g_test_add_func("/line-cache/random-traces", test_random_traces);
    g_test_add_func("/line-cache/what-is-kept-beside-an-op", test_what_is_kept_beside_an_op);
    return g_test_run();
}
