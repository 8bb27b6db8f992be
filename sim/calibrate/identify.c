// Works out what a test was, from the options, the log, its name and its numbers.
#include "models/system/keys.h"
#include "sim/calibrate/calibrate.h"

#include <string.h>

enum { MOST_CURVES = 10000 };

// The collective that a text names anywhere, or NCCL_COLLECTIVES.
static Collective collective_named_in(const char *text) {
    // `reduce` is last, since two others hold it.
    static const char *const patterns[NCCL_COLLECTIVES] = {[NCCL_ALL_REDUCE] = "all[-_ ]?reduce",
                                                           [NCCL_ALL_GATHER] = "all[-_ ]?gather",
                                                           [NCCL_REDUCE_SCATTER] = "reduce[-_ ]?scatter",
                                                           [NCCL_ALL_TO_ALL] = "all[-_ ]?(to|2)[-_ ]?all",
                                                           [NCCL_BROADCAST] = "broadcast|bcast",
                                                           [NCCL_REDUCE] = "reduce",
                                                           [NCCL_SEND_RECV] = "send[-_ ]?recv"};
    Collective collective = 0;
    while (collective < NCCL_COLLECTIVES && !g_regex_match_simple(patterns[collective], text, G_REGEX_CASELESS, 0))
        collective++;
    return collective;
}

static uint32_t number_in(const char *pattern, const char *text) {
    g_autoptr(GRegex) regex = g_regex_new(pattern, G_REGEX_CASELESS, 0, NULL);
    g_autoptr(GMatchInfo) match = NULL;
    g_autofree char *digits = g_regex_match(regex, text, 0, &match) ? g_match_info_fetch(match, 1) : NULL;
    return digits ? (uint32_t)g_ascii_strtoull(digits, NULL, 10) : 0;
}

Facts facts_of_name(const char *path) {
    g_autofree char *base = g_path_get_basename(path), *name = g_utf8_make_valid(base, -1);
    return (Facts){
        .collective = collective_named_in(name),
        .gpus = number_in("(?|(?<![a-z0-9])(\\d{1,6})[-_]?(?:gpu|rank)|(?:gpus|ranks)[-_=]?(\\d{1,6}))", name),
        .nodes = number_in("(?|(?<![a-z0-9])(\\d{1,6})[-_]?(?:node|n\\b|n_)|nodes[-_=]?(\\d{1,6}))", name),
        .launch = g_regex_match_simple("one[-_]?thread", name, G_REGEX_CASELESS, 0) ? SKEW_LAUNCH_ONE_THREAD : NULL};
}

double forced_choice(const char *key, const char *text) {
    const char *const *choices = key_find(key, NULL)->choices;
    for (int i = 0; choices[i]; i++)
        if (g_ascii_strcasecmp(text, choices[i]) == 0)
            return i;
    return 0;
}

// Takes what `known` lacks from `more`, and says so with `whence`, unless that is NULL.
static void fill_in(Facts *known, Facts more, const char *whence, GString *assumed) {
    g_autoptr(GString) taken = g_string_new(NULL);
    if (known->collective == NCCL_COLLECTIVES && more.collective != NCCL_COLLECTIVES)
        g_string_append_printf(taken, ", %s", COLLECTIVE_NAMES[known->collective = more.collective]);
    if (!known->gpus && more.gpus)
        g_string_append_printf(taken, ", %u GPUs", known->gpus = more.gpus);
    if (!known->nodes && more.nodes)
        g_string_append_printf(taken, ", %u node%s", known->nodes = more.nodes, more.nodes > 1 ? "s" : "");
    if (!known->launch && more.launch)
        g_string_append_printf(taken, ", --launch %s", known->launch = more.launch);
    if (taken->len && whence)
        g_string_append_printf(assumed, "%s%s (%s)", assumed->len ? "; " : "", taken->str + 2, whence);
}

// One note serves all the tests of a file that it is true of.
static void note_once(const Source *source, const char *assumed) {
    GPtrArray *notes = source->calibration->notes;
    g_autofree char *shown = text_printable(source->file), *note = g_strdup_printf("%s: assumed %s", shown, assumed);
    if (!g_ptr_array_find_with_equal_func(notes, note, g_str_equal, NULL))
        g_ptr_array_add(notes, g_steal_pointer(&note));
}

Curve *curve_add(const Source *source, uint32_t line, Facts facts, Facts guesses, GError **error) {
    if (source->calibration->curves->len == MOST_CURVES) {
        fail_at(error, source->file, line, "the logs have more than the limit of %s tests; give fewer",
                text_count(MOST_CURVES).text);
        return NULL;
    }
    const SkewCalibrateOptions *options = source->options;
    Facts known = {source->collective, options->gpus, options->nodes, options->launch, 0, 0};
    g_autoptr(GString) assumed = g_string_new(NULL);
    fill_in(&known, facts, NULL, assumed);
    fill_in(&known, facts_of_name(source->file), "from the file's name", assumed);
    fill_in(&known, guesses, "from the columns", assumed);
    if (known.collective == NCCL_COLLECTIVES || !known.gpus) {
        fail_at(error, source->file, line, "nothing says %s; give %s",
                known.gpus ? "which collective this is" : "how many GPUs ran this",
                known.gpus ? "--collective" : "--gpus");
        return NULL;
    }
    uint32_t room = (uint32_t)source->calibration->base->node.gpus, given_nodes = known.nodes;
    fill_in(&known, (Facts){NCCL_COLLECTIVES, .nodes = (known.gpus - 1) / room + 1, .launch = SKEW_LAUNCH_PROCESS},
            "by default", assumed);
    if (assumed->len)
        note_once(source, assumed->str);
    bool filled = !given_nodes || (known.gpus % given_nodes && given_nodes == (known.gpus - 1) / room + 1);
    Curve *curve = g_new(Curve, 1);
    *curve = (Curve){.file = text_printable(source->file),
                     .line = line,
                     .setup = {known.collective, known.gpus, filled ? 0 : given_nodes,
                               strcmp(known.launch, SKEW_LAUNCH_PROCESS) != 0},
                     .algo = facts.algo,
                     .proto = facts.proto,
                     .samples = g_array_new(false, false, sizeof(Sample))};
    g_ptr_array_add(source->calibration->curves, curve);
    return curve;
}
