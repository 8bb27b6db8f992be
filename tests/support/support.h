// What the test programs share. Each helper fails the test if something that it needs does not work.
#pragma once

#include "sim/base/json.h"
#include "sim/skew.h"

// Traces in tests are written with ' for ", and | between lines.
char *test_text(const char *quoted);
SkewTrace *test_trace(const char *quoted);

// A system with `settings`, which are KEY=VALUE with spaces between. NULL is the default system.
SkewSystem *test_system(const char *name, const char *settings);

// Each finding as "race RAW x 3 5" or "deadlock", sorted, with "; " between; "clean" or "unknown" if there is none.
char *test_findings(const SkewCheck *check);

// Writes a file in a folder that goes when the test program ends, and returns its path. A `length` of -1 is strlen.
char *test_file(const char *name, const char *contents, gssize length);
// The same, for text that is written as traces in tests are.
char *test_quoted_file(const char *name, const char *quoted);
char *test_contents(const char *path);

typedef struct {
    int status;
    char *out, *err;
} Ran;

// Runs the `skew` program with arguments that are split as a shell would.
Ran test_skew(const char *format, ...) G_GNUC_PRINTF(1, 2);
// The same, requiring this exit status, and JSON.
cJSON *test_skew_json(int status, const char *format, ...) G_GNUC_PRINTF(2, 3);
void ran_clear(Ran *ran);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Ran, ran_clear)

double test_number(const cJSON *object, const char *key);
// NULL if there is no such string.
const char *test_string(const cJSON *object, const char *key);

#define assert_contains(text, part) test_contains(text, part, G_STRLOC)
void test_contains(const char *text, const char *part, const char *place);

// Some line of `trace` has all of `members`, such as "'op':'wait','event':'e'", in any order. A flag that is left out
// is false. Single quotes stand for double ones, in both.
#define assert_has_record(trace, members) test_has_record(trace, members, G_STRLOC)
void test_has_record(const char *trace, const char *members, const char *place);

// Within a fraction of what is expected.
#define assert_near(value, expected, fraction) g_assert_cmpfloat_with_epsilon(value, expected, (expected) * (fraction))
