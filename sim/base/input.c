#include "sim/base/input.h"

#include "sim/base/text.h"
#include "sim/base/unzip.h"

#include <errno.h>
#include <string.h>

enum { CHUNK_BYTES = 1 << 16 };

struct Input {
    char *name;
    Unzip *file;
    const char *memory; // the unread bytes, where there is no file
    size_t memory_left;
    bool began, ended;
    GIConv decoder; // NULL for UTF-8
    char raw[CHUNK_BYTES];
    size_t raw_length; // bytes of a character that the last chunk cut in two
    GString *text;     // decoded; the part before `taken` has been given out
    size_t taken;
    uint32_t line;
};

static Input *input_new(const char *name) {
    Input *input = g_new0(Input, 1);
    input->name = g_strdup(name);
    input->text = g_string_new(NULL);
    return input;
}

Input *input_open(const char *path, GError **error) {
    Unzip *file = unzip_open(path, error);
    if (!file)
        return NULL;
    Input *input = input_new(strcmp(path, "-") == 0 ? "<stdin>" : path);
    input->file = file;
    return input;
}

Input *input_from_memory(const char *name, const char *bytes, size_t length) {
    Input *input = input_new(name);
    input->memory = bytes;
    input->memory_left = length;
    return input;
}

void input_free(Input *input) {
    if (!input)
        return;
    unzip_free(input->file);
    if (input->decoder)
        g_iconv_close(input->decoder);
    g_string_free(input->text, true);
    g_free(input->name);
    g_free(input);
}

const char *input_name(const Input *input) {
    return input->name;
}

uint32_t input_line(const Input *input) {
    return input->line;
}

static bool read_raw(Input *input, GError **error) {
    size_t room = CHUNK_BYTES - input->raw_length, got = MIN(room, input->memory_left);
    if (input->file) {
        got = unzip_read(input->file, input->raw + input->raw_length, room, input->line);
        if (!got && unzip_fault(input->file))
            return fail_at(error, input->name, unzip_offset(input->file) ? input->line + 1 : 0, "%s",
                           unzip_fault(input->file));
    } else if (got) {
        memcpy(input->raw + input->raw_length, input->memory, got);
        input->memory += got;
        input->memory_left -= got;
    }
    input->raw_length += got;
    input->ended = got == 0;
    return true;
}

// Tells a wide encoding by its byte order mark or, without one, by the zeros around a first ASCII letter.
static const char *wide_encoding(const char *raw, size_t length) {
    if (length < 4)
        return NULL;
    if (!raw[0] && !raw[1])
        return raw[2] || raw[3] ? "UTF-32BE" : NULL;
    if (!memcmp(raw, "\xFF\xFE", 2) || !raw[1])
        return raw[2] || raw[3] ? "UTF-16LE" : "UTF-32LE";
    return !memcmp(raw, "\xFE\xFF", 2) || !raw[0] ? "UTF-16BE" : NULL;
}

static bool decode(Input *input, GError **error) {
    size_t before = input->text->len, room = 2 * input->raw_length;
    g_string_set_size(input->text, before + room);
    char *from = input->raw, *to = input->text->str + before;
    bool broken = g_iconv(input->decoder, &from, &input->raw_length, &to, &room) == (gsize)-1 && errno != EINVAL;
    g_string_truncate(input->text, (size_t)(to - input->text->str));
    memmove(input->raw, from, input->raw_length);
    // The lines before a bad character are given out first, so that the error names the right one.
    if ((broken || (input->ended && input->raw_length)) && input->text->len == before)
        return fail_at(error, input->name, input->line + 1, "this is not valid text; save the file as UTF-8");
    input->ended = input->ended && !input->raw_length;
    return true;
}

static bool fill(Input *input, GError **error) {
    g_string_erase(input->text, 0, (gssize)input->taken);
    input->taken = 0;
    if (!read_raw(input, error))
        return false;
    const char *encoding = input->began ? NULL : wide_encoding(input->raw, input->raw_length);
    input->began = true;
    if (encoding)
        input->decoder = g_iconv_open("UTF-8", encoding);
    if (encoding && (intptr_t)input->decoder == -1) {
        input->decoder = NULL;
        return fail_at(error, input->name, 1, "this system cannot decode %s; save the file as UTF-8", encoding);
    }
    if (input->decoder)
        return decode(input, error);
    g_string_append_len(input->text, input->raw, (gssize)input->raw_length);
    input->raw_length = 0;
    return true;
}

bool input_peek(Input *input, size_t wanted, const char **text, size_t *length, GError **error) {
    bool read = true;
    while (read && !input->ended && input->text->len - input->taken < wanted)
        read = fill(input, error);
    *text = input->text->str + input->taken;
    *length = input->text->len - input->taken;
    return read;
}

void input_skip(Input *input, size_t count) {
    input->taken += count;
}

static bool is_utf8(const char *text, size_t length) {
    unsigned odd = 0;
    for (size_t i = 0; i < length; i++)
        odd |= (unsigned char)text[i] | (unsigned char)(text[i] - 1);
    return odd < 0x80 || g_utf8_validate_len(text, length, NULL);
}

bool input_next(Input *input, char **line, GError **error) {
    size_t length = 0;
    for (;;) {
        char *start = input->text->str + input->taken;
        size_t held = input->text->len - input->taken;
        const char *newline = memchr(start + length, '\n', held - length);
        length = newline ? (size_t)(newline - start) : held;
        if (length > INPUT_MAX_LINE_BYTES)
            return fail_at(error, input->name, input->line + 1,
                           "the line is longer than the limit of %s; put each record on a line of its own",
                           text_bytes(INPUT_MAX_LINE_BYTES).text);
        if (newline || input->ended) {
            *line = held ? start : NULL;
            input->taken += MIN(held, length + 1);
            break;
        }
        if (!fill(input, error))
            return false;
    }
    if (!*line)
        return true;
    if (++input->line > INPUT_MAX_LINES)
        return fail_at(error, input->name, input->line, "the file has more than the limit of %s lines; shorten it",
                       text_count(INPUT_MAX_LINES).text);
    while (length && (*line)[length - 1] == '\r')
        length--;
    (*line)[length] = '\0';
    if (!is_utf8(*line, length))
        return fail_at(error, input->name, input->line, "this is not UTF-8 text; save the file as UTF-8");
    if (length >= 3 && !memcmp(*line, "\xEF\xBB\xBF", 3))
        *line += 3;
    return true;
}

char *input_rest(Input *input, size_t limit, GError **error) {
    g_autoptr(GString) all = g_string_new(NULL);
    char *line = NULL;
    while (input_next(input, &line, error)) {
        if (!line)
            return g_string_free(g_steal_pointer(&all), false);
        g_string_append_c(g_string_append(all, line), '\n');
        if (all->len > limit) {
            fail_at(error, input->name, input->line, "the file is larger than the limit of %s; is it the right one?",
                    text_bytes((double)limit).text);
            break;
        }
    }
    return NULL;
}
