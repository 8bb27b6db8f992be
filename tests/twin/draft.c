// The dice of a random trace, and the spelling of its lines.
#include "tests/twin/draft.h"

int draft_below(Draft *d, int limit) {
    return g_rand_int_range(d->dice, 0, limit);
}

bool draft_chance(Draft *d, int percent) {
    return draft_below(d, 100) < percent;
}

bool draft_may(Draft *d, unsigned feature, int percent) {
    return (d->features & feature) == feature && draft_chance(d, percent);
}

bool draft_slips(Draft *d) {
    if (d->slips_left == 0 || !draft_chance(d, d->slip_percent))
        return false;
    d->slips_left--;
    return true;
}

const char *draft_pick(Draft *d, const char *words) {
    g_auto(GStrv) list = g_strsplit(words, " ", -1);
    return g_string_chunk_insert(d->strings, list[draft_below(d, (int)g_strv_length(list))]);
}

const char *draft_text(Draft *d, const char *format, ...) {
    va_list args;
    va_start(args, format);
    g_autofree char *text = g_strdup_vprintf(format, args);
    va_end(args);
    return g_string_chunk_insert(d->strings, text);
}

const char *draft_number(Draft *d, Place place, int origin, int target) {
    int ahead = ((target - origin) % d->ranks + d->ranks) % d->ranks;
    if (place.period == d->ranks && draft_may(d, RANDOM_ABSOLUTE, 60))
        return draft_text(d, "%d", (origin + ahead) % d->ranks);
    // Without global numbers the plain difference is kept, so that the trace means the same at any GPU count.
    if (!(d->features & RANDOM_ABSOLUTE))
        return draft_text(d, "'%+d'", target - origin);
    return draft_text(d, "'%+d'", draft_chance(d, 50) ? ahead : ahead - d->ranks);
}

const char *draft_stream_name(int stream) {
    static const char *const names[STREAM_CHOICES] = {"default", "s1", "s2", "b1", "b2"};
    return names[stream];
}

Place draft_place(Draft *d, int period) {
    Place place = {.period = period};
    place.rank = draft_chance(d, 30) ? 0 : draft_below(d, d->ranks);
    place.thread = draft_may(d, RANDOM_THREADS, 20);
    place.gpu = draft_may(d, RANDOM_THREADS, 15) ? draft_below(d, d->ranks) : place.rank;
    place.stream = draft_below(d, STREAM_CHOICES);
    return place;
}

Place draft_on(Place place, int stream) {
    place.stream = stream;
    return place;
}

Place draft_everywhere(Place place) {
    place.period = 1;
    return place;
}

static void write_op(Draft *d, Place place, const char *op, const char *fields, va_list args) {
    g_string_append_printf(d->text, "{'op':'%s'", op);
    if (place.period > 1 && place.period == d->ranks) {
        g_string_append_printf(d->text, ",'rank':%d", place.rank);
    } else if (place.period > 1) {
        g_string_append_printf(d->text, ",'rank':[%d", place.rank % place.period);
        for (int rank = place.rank % place.period + place.period; rank < d->ranks; rank += place.period)
            g_string_append_printf(d->text, ",%d", rank);
        g_string_append_c(d->text, ']');
    }
    if (place.thread)
        g_string_append(d->text, ",'thread':'t1'");
    if (place.gpu != place.rank)
        g_string_append_printf(d->text, ",'gpu':%s", draft_number(d, place, place.rank, place.gpu));
    // To leave the stream out of these would change what they mean.
    bool names_default = g_str_equal(op, "alloc") || g_str_equal(op, "free") || g_str_equal(op, "record_stream");
    if (place.stream > ON_DEFAULT || (place.stream == ON_DEFAULT && names_default))
        g_string_append_printf(d->text, ",'stream':'%s'", draft_stream_name(place.stream));
    g_string_append_vprintf(d->text, fields, args);
    g_string_append(d->text, "}\n");
}

void draft_op(Draft *d, Place place, const char *op, const char *fields, ...) {
    va_list args;
    va_start(args, fields);
    write_op(d, place, op, fields, args);
    va_end(args);
}

void draft_host_op(Draft *d, Place place, const char *op, const char *fields, ...) {
    place.gpu = place.rank;
    va_list args;
    va_start(args, fields);
    write_op(d, draft_on(place, ON_HOST), op, fields, args);
    va_end(args);
}
