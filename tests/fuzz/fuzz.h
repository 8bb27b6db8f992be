// One fuzz target for each parser. A target takes any bytes, and aborts if skew breaks a promise on them: that a
// refusal has a message, that names stay text, and that what skew writes it can read. Crashes and leaks are the
// sanitizers' to see. libFuzzer (tools/fuzz.sh) and fuzz_test drive the same targets, with the same mutator.
#pragma once

#include "tests/support/support.h"

// A target that reads several files takes them in one input, with this between.
#define FUZZ_BREAK "\n====\n"

typedef struct {
    const char *name; // also that of its folders in tests/fuzz/seeds and tests/data/crashes
    // Returns whether skew accepted the input.
    bool (*run)(const GString *input);
    const char *samples;                  // a pattern, with {a,b}, for further seeds among the project's files; or NULL
    void (*make_seeds)(GPtrArray *seeds); // or NULL
    uint32_t rounds;                      // of mutation in fuzz_test
} FuzzTarget;

// targets.c

// NULL past the last.
const FuzzTarget *fuzz_target(size_t index);

// seeds.c. Lists of inputs hold GString *.

GPtrArray *fuzz_seeds(const FuzzTarget *target);
// Adds the files that match a pattern, from the project's root.
void fuzz_add_files(GPtrArray *inputs, const char *pattern);
GPtrArray *fuzz_list_new(void);
void fuzz_seed_settings(GPtrArray *seeds);
void fuzz_seed_xla(GPtrArray *seeds);
void fuzz_seed_chakra(GPtrArray *seeds);
void fuzz_seed_images(GPtrArray *seeds);

// mutator.c

typedef struct Mutator Mutator;

// Its dictionary is the words of the seeds, which it keeps a reference to.
Mutator *mutator_new(GPtrArray *seeds);
void mutator_free(Mutator *mutator);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Mutator, mutator_free)
// Makes a few changes, the same for the same `seed`.
void mutator_apply(const Mutator *mutator, uint32_t seed, GString *input);

// judge.c

// Writes the parts of `input` as the files `names`, which ends with NULL, in a scratch folder, and returns that. The
// last takes all that is left, and a file with no part is removed.
char *fuzz_write_files(const char *folder, const GString *input, const char *const *names);
// Writes one file, and returns its path.
char *fuzz_write_file(const char *name, const GString *input);

// Requires that there is an error just if there is no result, and that it is harmless text. It clears the error.
bool fuzz_judge(bool succeeded, GError **error);

// Text that is written to `file` is judged as its format when the page is closed.
typedef struct {
    FILE *file;
    char *text;
    size_t length;
} Page;

FILE *page_open(Page *page);
// Returns the text, to be freed.
char *page_take(Page *page, SkewFormat format);
void page_close(Page *page, SkewFormat format);

// Judges what `write(result, format, file)` gives as text and as JSON.
#define FUZZ_REPORT(write, result)                                                                                     \
    for (SkewFormat format = SKEW_FORMAT_TEXT; format <= SKEW_FORMAT_JSON; format++) {                                 \
        Page report;                                                                                                   \
        write(result, format, page_open(&report));                                                                     \
        page_close(&report, format);                                                                                   \
    }

// Judges what `write(result, file)` gives.
#define FUZZ_TEXT(write, result)                                                                                       \
    {                                                                                                                  \
        Page words;                                                                                                    \
        write(result, page_open(&words));                                                                              \
        page_close(&words, SKEW_FORMAT_TEXT);                                                                          \
    }

// programs.c

bool fuzz_trace(const GString *input);
bool fuzz_run(const GString *input);
bool fuzz_profile(const GString *input);
bool fuzz_xla(const GString *input);
bool fuzz_chakra(const GString *input);
bool fuzz_workload(const GString *input);
bool fuzz_witness(const GString *input);
bool fuzz_measurement(const GString *input);
bool fuzz_suppressions(const GString *input);

// machines.c

bool fuzz_curves(const GString *input);
bool fuzz_topology(const GString *input);
bool fuzz_system(const GString *input);
bool fuzz_settings(const GString *input);
bool fuzz_axes(const GString *input);
bool fuzz_point(const GString *input);

// recorder.c

bool fuzz_image(const GString *input);
bool fuzz_annotations(const GString *input);
bool fuzz_logs(const GString *input);
