// Changes an input by its words, numbers and lines more often than by its bytes, so that most mutants get past the
// syntax and reach the code behind it.
#include "tests/fuzz/fuzz.h"

#include <string.h>

enum { MOST_CHANGES = 4, LONGEST_WORD = 64 };

static const char NUMBERS[] =
    "0 0 1 1 2 2 3 4 7 8 9 16 17 63 64 65 255 256 257 1000 65535 65536 262144 262145 -1 -0 0.5 "
    "2147483647 2147483648 4294967295 4294967296 -2147483648 9007199254740991 1e12 1e24 "
    "9223372036854775807 9223372036854775808 -9223372036854775808 18446744073709551615 "
    "1e-9 1e-320 1e308 1e999 nan inf null true [] {} \"\"";
// Each is raw, or as JSON escapes it.
static const char MARKS[] =
    "\x1b[2J \\u001b[2J \\u009b \xc2\x9b \\u202e \\ud800 \\u0000 \xff \xc3 \\n \\t \\r \\\" %s%n "
    "</script> =1+1 é \" ' \\ , ; : . .. - + * / ( ) [ ] { } < > # \t \r \n";

struct Mutator {
    GPtrArray *seeds, *words;
    char **numbers, **marks;
};

typedef struct {
    size_t start, length;
} Range;

static bool in_word(char letter) {
    return g_ascii_isalnum(letter) || letter == '_';
}

static bool in_number(char letter) {
    return g_ascii_isdigit(letter);
}

static bool in_line(char letter) {
    return letter != '\n';
}

static bool in_member(char letter) {
    return !strchr(",{}[]()\n", letter);
}

// The run of such letters that holds `at`, or else the next one.
static Range run_at(const GString *text, size_t at, bool (*belongs)(char)) {
    while (at < text->len && !belongs(text->str[at]))
        at++;
    size_t end = at;
    while (at && belongs(text->str[at - 1]))
        at--;
    while (end < text->len && belongs(text->str[end]))
        end++;
    return (Range){at, end - at};
}

Mutator *mutator_new(GPtrArray *seeds) {
    Mutator *mutator = g_new(Mutator, 1);
    *mutator = (Mutator){g_ptr_array_ref(seeds), g_ptr_array_new_with_free_func(g_free), g_strsplit(NUMBERS, " ", -1),
                         g_strsplit(MARKS, " ", -1)};
    g_autoptr(GHashTable) known = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < seeds->len; i++) {
        const GString *seed = seeds->pdata[i];
        for (Range word = {0}; word.start + word.length < seed->len;) {
            word = run_at(seed, word.start + word.length, in_word);
            g_autofree char *text = g_strndup(seed->str + word.start, MIN(word.length, LONGEST_WORD));
            if (!g_hash_table_contains(known, text) && g_hash_table_add(known, text))
                g_ptr_array_add(mutator->words, g_steal_pointer(&text));
        }
    }
    return mutator;
}

void mutator_free(Mutator *mutator) {
    g_ptr_array_unref(mutator->seeds);
    g_ptr_array_unref(mutator->words);
    g_strfreev(mutator->numbers);
    g_strfreev(mutator->marks);
    g_free(mutator);
}

static size_t below(GRand *random, size_t count) {
    return count ? g_rand_int(random) % count : 0;
}

static Range some_run(GRand *random, const GString *text, bool (*belongs)(char)) {
    return run_at(text, below(random, text->len), belongs);
}

static void replace(GString *input, Range old, const char *text, size_t length) {
    g_autofree char *copy = g_memdup2(text, length); // it may lie in the input
    g_string_erase(input, (gssize)old.start, (gssize)old.length);
    g_string_insert_len(input, (gssize)old.start, copy, (gssize)length);
}

static void replace_with_one_of(GRand *random, GString *input, Range old, char **texts, size_t count) {
    const char *text = texts[below(random, count)];
    replace(input, old, text, strlen(text));
}

// Removes a line or a member with the mark after it, or puts one of `donor` in its place or before it.
static void move_piece(GRand *random, GString *input, const GString *donor, bool (*belongs)(char)) {
    Range old = some_run(random, input, belongs), new = some_run(random, donor, belongs);
    size_t how = below(random, 3);
    if (how == 0)
        g_string_erase(input, (gssize)old.start, (gssize)MIN(old.length + 1, input->len - old.start));
    if (how == 1) {
        g_autofree char *piece =
            g_strdup_printf("%.*s%c", (int)new.length, donor->str + new.start, belongs(',') ? '\n' : ',');
        g_string_insert(input, (gssize)old.start, piece);
    }
    if (how == 2)
        replace(input, old, donor->str + new.start, new.length);
}

// Gives a member, such as "op":"wait" or size=8, the value that its key has at some place in `donor`.
static void borrow_value(GRand *random, GString *input, const GString *donor) {
    Range old = some_run(random, input, in_member);
    const char *key = input->str + old.start, *from = donor->str + below(random, donor->len);
    size_t length = MIN(strcspn(key, ":=") + 1, old.length);
    const char *found = memmem(from, (size_t)(donor->str + donor->len - from), key, length);
    Range new = found ? run_at(donor, (size_t)(found - donor->str), in_member) : (Range){0};
    if (found)
        replace(input, old, donor->str + new.start, new.length);
}

typedef enum { NUMBER, WORD, MARK, OWN_LINE, LINE, MEMBER, VALUE, BIT, BYTE, CUT } Change;

static void change(const Mutator *mutator, GRand *random, GString *input) {
    static const Change odds[] = {NUMBER,   NUMBER,   NUMBER,   NUMBER,   NUMBER, WORD,  WORD, MARK,   MARK,
                                  OWN_LINE, OWN_LINE, OWN_LINE, OWN_LINE, LINE,   LINE,  LINE, MEMBER, MEMBER,
                                  MEMBER,   VALUE,    VALUE,    VALUE,    VALUE,  VALUE, BIT,  BYTE,   CUT};
    const GString *donor = below(random, 2) ? input : mutator->seeds->pdata[below(random, mutator->seeds->len)];
    size_t at = below(random, input->len);
    Change how = odds[below(random, G_N_ELEMENTS(odds))];
    if (how == NUMBER)
        replace_with_one_of(random, input, run_at(input, at, in_number), mutator->numbers,
                            g_strv_length(mutator->numbers));
    else if (how == WORD)
        replace_with_one_of(random, input, run_at(input, at, in_word), (char **)mutator->words->pdata,
                            mutator->words->len);
    else if (how == MARK)
        replace_with_one_of(random, input, (Range){at, 0}, mutator->marks, g_strv_length(mutator->marks));
    else if (how <= MEMBER)
        move_piece(random, input, how == OWN_LINE ? input : donor, how == MEMBER ? in_member : in_line);
    else if (how == VALUE)
        borrow_value(random, input, donor);
    else if (how != CUT && input->len)
        input->str[at] = (char)(how == BIT ? input->str[at] ^ 1 << below(random, 8) : (int)below(random, 256));
    else
        g_string_truncate(input, at);
}

void mutator_apply(const Mutator *mutator, uint32_t seed, GString *input) {
    g_autoptr(GRand) random = g_rand_new_with_seed(seed);
    for (size_t count = 1 + below(random, 1 + below(random, MOST_CHANGES)); count--;)
        change(mutator, random, input);
}
