#include "tests/twin/seeds.h"

static uint64_t setting(const char *name, uint64_t fallback) {
    const char *text = g_getenv(name);
    guint64 value = fallback;
    if (text && !g_ascii_string_to_unsigned(text, 10, fallback, G_MAXUINT32, &value, NULL))
        g_error("%s must be a whole number, at least %" G_GUINT64_FORMAT, name, fallback);
    return value;
}

uint64_t seeds_first(void) {
    return setting("SKEW_TEST_SEED", 0);
}

uint64_t seeds_count(uint64_t usual) {
#ifdef __SANITIZE_ADDRESS__
    usual /= 3;
#endif
    return usual * setting("SKEW_TEST_SCALE", 1);
}

void seeds_complain(const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *complaint = g_strdup_vprintf(format, args);
    va_end(args);
    g_printerr("%s\n", complaint);
    g_test_fail();
}

void seeds_fail(uint64_t seed, const char *text, const char *reason) {
    seeds_complain("seed %" G_GUINT64_FORMAT ": %s\n%s", seed, reason, text);
}

static void require_no_error(uint64_t seed, const char *text, const GError *error) {
    if (error)
        seeds_fail(seed, text, error->message);
    g_assert_null(error);
}

SkewTrace *seeds_parse(uint64_t seed, const char *text) {
    g_autoptr(GError) error = NULL;
    SkewTrace *trace = skew_trace_parse("random.jsonl", text, &error);
    require_no_error(seed, text, error);
    return trace;
}

SkewCheck *seeds_check(uint64_t seed, const char *text, const SkewTrace *trace, uint32_t gpus) {
    g_autoptr(GError) error = NULL;
    SkewCheck *check = skew_check(trace, gpus, &error);
    require_no_error(seed, text, error);
    return check;
}

bool seeds_remain(uint64_t seed, uint64_t usual_count) {
    return seed - seeds_first() < seeds_count(usual_count) && !g_test_failed();
}
