// Gives each fuzz target its seeds, the inputs that once broke it, and seeded mutants. SKEW_TEST_SCALE multiplies
// those.
#include "tests/fuzz/fuzz.h"

#include <unistd.h>

// A crash leaves its input behind in this file.
static bool attempt(const FuzzTarget *target, const GString *input) {
    g_free(fuzz_write_file("last-input", input));
    return target->run(input);
}

static void survives(const void *data) {
    const FuzzTarget *target = data;
    g_autofree char *last = test_file("last-input", "", 0),
                    *pattern = g_strdup_printf("tests/data/crashes/%s/*", target->name);
    g_test_message("if this fails, %s holds the input", last);
    g_autoptr(GPtrArray) crashes = fuzz_list_new(), seeds = fuzz_seeds(target);
    fuzz_add_files(crashes, pattern);
    for (guint i = 0; i < crashes->len; i++)
        attempt(target, crashes->pdata[i]);

    g_autoptr(Mutator) mutator = mutator_new(seeds);
    const char *scale = g_getenv("SKEW_TEST_SCALE");
    uint32_t rounds = (uint32_t)(target->rounds * (scale ? g_ascii_strtod(scale, NULL) : 1)), accepted = 0;
    for (uint32_t round = 0; round < rounds; round++) {
        const GString *seed = seeds->pdata[round % seeds->len];
        g_autoptr(GString) input = g_string_new_len(seed->str, (gssize)seed->len);
        mutator_apply(mutator, round, input);
        accepted += attempt(target, input);
    }
    // Mutants that all fail, or all pass, would test little.
    g_test_message("%u of %u mutants were accepted", accepted, rounds);
    g_assert_cmpuint(accepted, >, rounds / 20);
    g_assert_cmpuint(accepted, <, rounds);
}

int main(int argc, char **argv) {
    if (access("/dev/shm", W_OK) == 0) // a disk is many times slower
        g_setenv("TMPDIR", "/dev/shm", false);
    g_test_init(&argc, &argv, NULL);
    for (size_t i = 0; fuzz_target(i); i++) {
        g_autofree char *name = g_strconcat("/fuzz/", fuzz_target(i)->name, NULL);
        g_test_add_data_func(name, fuzz_target(i), survives);
    }
    return g_test_run();
}
