// Text for people: quantities in readable units, safe names, and spelling suggestions.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

// A short string returned by value: `printf("%s", text_bytes(n).text)`.
typedef struct {
    char text[48];
} ShortText;

// What does not fit is cut off.
ShortText text_format(const char *format, ...) G_GNUC_PRINTF(1, 2);

ShortText text_bytes(double bytes);   // 64 MiB
ShortText text_time(double us);       // 1.93 ms
ShortText text_count(uint64_t count); // 65,536
ShortText text_flops(double flops);   // 3.3 TFLOP

// The bytes in "4096", "64M" or "1.5GiB", or NAN. As in nccl-tests, the prefixes are powers of two.
double text_read_size(const char *text);
// Sets `value` to whether the flag has the second of its two words. Where `text` is NULL, it stays as it is.
bool text_read_either(const char *flag, const char *text, const char *first, const char *second, bool *value,
                      GError **error);

// For sorting an array of char *.
int compare_texts(const void *a, const void *b);

// Whether a terminal or an editor would act on the character, or turn text around at it, in place of showing it.
bool text_is_control(gunichar letter);

// A number by a printf format, with a point in every locale.
ShortText text_decimal(const char *format, double value) G_GNUC_PRINTF(1, 0);

// A copy of `text` that is valid UTF-8, with such characters written as \xNN or \uNNNN.
char *text_printable(const char *text);

// A copy of `text`, cut to `most` characters with "..." if it has more.
char *text_shorten(const char *text, long most);

// The index of the candidate that `word` most likely misspells, or -1 if none is close.
int text_nearest(const char *word, const char *const *candidates, size_t count);

// "did you mean `x`?" for a close candidate, and otherwise "use one of: ...".
char *text_suggest(const char *word, const char *const *candidates, size_t count);

// Appends "rank 3", "ranks 0-2, 5" or "all 8 ranks" for sorted `numbers`, out of `total`.
void text_append_set(GString *out, const char *noun, const uint32_t *numbers, size_t count, size_t total);
