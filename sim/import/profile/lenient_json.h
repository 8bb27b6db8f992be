// JSON as profilers write it, which is not always JSON. It is read in place, and nothing is allocated.
//
// Bare words, stray commas, bad escapes, control characters and bad UTF-8 are always taken, as blemishes. Unescaped
// quotes are taken only by a `lenient` reader. A value never holds an event, so damage cannot swallow the next one.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

typedef int64_t Nanos;

// A value's text, without a string's quotes. `at` is NULL for a value that is absent.
typedef struct {
    const char *at;
    uint32_t length;
    bool quoted;
} Slice;

typedef struct {
    const char *at, *end;
    bool lenient;
    bool failed, blemished;
    bool starved; // it looked past `end`, so more text may change the result
    uint32_t depth;
} LenientJson;

// Steps into an object or a list, by its opening `bracket`.
bool lenient_json_enter(LenientJson *json, char bracket);
// These return false after the last, and on failure.
bool lenient_json_member(LenientJson *json, Slice *key, Slice *value);
bool lenient_json_item(LenientJson *json, Slice *value);

// A key with its colon, and then a member's value.
bool lenient_json_key(LenientJson *json, Slice *key);
bool lenient_json_value(LenientJson *json, Slice *value);

// A reader inside a value that was read before. It has failed if the value does not begin with `bracket`.
LenientJson lenient_json_open(Slice value, char bracket);
// The member of an object that was read before, or the first item of a list.
Slice slice_member(Slice object, const char *key);
Slice slice_first(Slice list);

bool slice_is(Slice slice, const char *text);
// Numbers may be in quotes. Microseconds keep every digit down to the nanosecond.
bool slice_nanos(Slice slice, Nanos *nanos);
int64_t slice_whole(Slice slice, int64_t otherwise);
// Sets `text` to the string's first few hundred bytes, unescaped and as valid UTF-8, and returns its characters.
const char *slice_text(Slice slice, GString *text);
