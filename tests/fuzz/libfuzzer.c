// What libFuzzer calls. SKEW_FUZZ_TARGET names the target, and its seeds are put in the folder SKEW_FUZZ_CORPUS. With
// no target, the program lists them.
#include "tests/fuzz/fuzz.h"

#include <string.h>

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);

static const FuzzTarget *target;
static Mutator *mutator;

// GLib would raise SIGTRAP, on which libFuzzer keeps no input.
static void abort_on_log(G_GNUC_UNUSED const char *domain, GLogLevelFlags level, const char *message,
                         G_GNUC_UNUSED void *context) {
    fprintf(stderr, "ERROR: %s\n", message);
    if (level & (G_LOG_LEVEL_ERROR | G_LOG_LEVEL_CRITICAL | G_LOG_LEVEL_WARNING))
        abort();
}

int LLVMFuzzerInitialize(G_GNUC_UNUSED const int *argc, G_GNUC_UNUSED char ***argv) {
    const char *name = g_getenv("SKEW_FUZZ_TARGET"), *corpus = g_getenv("SKEW_FUZZ_CORPUS");
    for (size_t i = 0; (target = fuzz_target(i)) && g_strcmp0(target->name, name) != 0; i++)
        if (!name)
            puts(target->name);
    if (!target && name)
        fprintf(stderr, "there is no target `%s`\n", name);
    if (!target)
        exit(name ? 2 : 0);
    g_log_set_default_handler(abort_on_log, NULL);
    g_autoptr(GPtrArray) seeds = fuzz_seeds(target);
    for (guint i = 0; corpus && i < seeds->len; i++) {
        const GString *seed = seeds->pdata[i];
        g_autofree char *path = g_strdup_printf("%s/seed-%u", corpus, i);
        g_assert_true(
            g_file_set_contents_full(path, seed->str, (gssize)seed->len, G_FILE_SET_CONTENTS_NONE, 0644, NULL));
    }
    mutator = mutator_new(seeds);
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    g_autoptr(GString) input = g_string_new_len((const char *)data, (gssize)size);
    target->run(input);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    if (seed % 4 == 0)
        return LLVMFuzzerMutate(data, size, most);
    g_autoptr(GString) input = g_string_new_len((const char *)data, (gssize)size);
    mutator_apply(mutator, seed, input);
    g_string_truncate(input, most);
    memcpy(data, input->str, input->len);
    return input->len;
}
