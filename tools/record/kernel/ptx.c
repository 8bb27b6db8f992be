// Tokens, declarations and the index of a PTX module. Bodies are only skipped here.
#include "tools/record/kernel/ptx.h"

#include "sim/base/hash.h"

#include <string.h>

enum { MAX_VARIABLE_BYTES = 1 << 24, MAX_PARAMETER_BYTES = 1 << 16 };

static const char *skip_blanks(const char *at) {
    for (;;) {
        while (g_ascii_isspace(*at))
            at++;
        if (at[0] != '/' || (at[1] != '/' && at[1] != '*'))
            return at;
        const char *closing = at[1] == '/' ? "\n" : "*/", *end = strstr(at + 2, closing);
        at = end ? end + strlen(closing) : at + strlen(at);
    }
}

static bool in_word(char letter) {
    return g_ascii_isalnum(letter) || letter == '_' || letter == '$' || letter == '%';
}

// An instruction keeps its modifiers in one word, but each directive is a word of its own, as in `.reg.b32`.
Token ptx_next(const char **at) {
    const char *start = skip_blanks(*at), *end = start + (*start != 0);
    if (*start == '"') {
        end += strcspn(end, "\"\n");
        end += *end == '"';
    } else if (*start == '.' || in_word(*start)) {
        while (in_word(*end) || (*end == '.' && *start != '.') || (end[0] == ':' && end[1] == ':'))
            end += *end == ':' ? 2 : 1;
    }
    *at = end;
    return (Token){start, (size_t)(end - start)};
}

Token ptx_peek(const char *at) {
    return ptx_next(&at);
}

bool token_is(Token token, const char *text) {
    return strlen(text) == token.length && !memcmp(token.text, text, token.length);
}

bool token_among(Token token, const char *words) {
    for (const char *at = words; at[1]; at = strchr(at + 1, ' '))
        if (!strncmp(at + 1, token.text, token.length) && at[1 + token.length] == ' ')
            return true;
    return false;
}

bool ptx_accept(const char **at, const char *text) {
    const char *after = *at;
    if (!token_is(ptx_next(&after), text))
        return false;
    *at = after;
    return true;
}

void ptx_skip_past(const char **at, const char *mark) {
    for (Token token = ptx_next(at); token.length && !token_is(token, mark);)
        token = ptx_next(at);
}

uint32_t ptx_type_bits(Token word) {
    if (token_among(word, " b8 s8 u8 "))
        return 8;
    if (token_among(word, " b16 s16 u16 f16 bf16 "))
        return 16;
    if (token_among(word, " b32 s32 u32 f32 tf32 f16x2 bf16x2 s16x2 u16x2 "))
        return 32;
    if (token_among(word, " b64 s64 u64 f64 f32x2 texref samplerref surfref "))
        return 64;
    return token_is(word, "b128") ? 128 : token_is(word, "pred");
}

static uint32_t read_size(const char **at) {
    if (!g_ascii_isdigit(*ptx_peek(*at).text))
        return 0;
    guint64 size = g_ascii_strtoull(ptx_next(at).text, NULL, 0);
    return MIN(size, MAX_VARIABLE_BYTES);
}

Declaration ptx_declaration(const char **at) {
    uint32_t bytes = 1, alignment = 0;
    bool pointer = false; // an alignment after .ptr is that of what it points to
    while (*ptx_peek(*at).text == '.') {
        Token word = ptx_next(at);
        uint32_t bits = ptx_type_bits((Token){word.text + 1, word.length - 1});
        pointer |= token_is(word, ".ptr");
        if (token_is(word, ".align")) {
            uint32_t asked = read_size(at);
            alignment = pointer ? alignment : asked;
        } else if (token_is(word, ".attribute")) {
            ptx_skip_past(at, ")");
        } else if (token_among(word, " .v2 .v4 ")) {
            bytes = word.text[2] - '0';
        } else if (bits >= 8) {
            bytes = MIN(bytes * bits / 8, 64);
        }
    }
    Declaration declaration = {ptx_next(at), bytes, alignment ? alignment : bytes};
    while (ptx_accept(at, "[")) {
        uint64_t total = (uint64_t)declaration.bytes * read_size(at);
        declaration.bytes = MIN(total, MAX_VARIABLE_BYTES);
        ptx_skip_past(at, "]");
    }
    return declaration;
}

bool ptx_next_parameter(const char **at, Declaration *parameter) {
    if (!*at || *ptx_peek(*at).text != '.')
        return false;
    *parameter = ptx_declaration(at);
    ptx_accept(at, ",");
    return true;
}

static const char *skip_list(const char **at) {
    if (!ptx_accept(at, "("))
        return NULL;
    const char *list = *at;
    ptx_skip_past(at, ")");
    return list;
}

static void skip_block(const char **at) {
    for (size_t depth = 1; depth;) {
        Token token = ptx_next(at);
        depth = token.length ? depth + (*token.text == '{') - (*token.text == '}') : 0;
    }
}

static void index_function(Ptx *ptx, const char **at) {
    PtxFunction function = {.results = skip_list(at)};
    Token name = ptx_next(at), token;
    function.parameters = skip_list(at);
    do {
        token = ptx_next(at);
        if (token_is(token, ".pragma"))
            ptx_skip_past(at, ";");
    } while (token.length && !token_among(token, " { ; "));
    if (token_is(token, "{")) {
        function.body = *at;
        skip_block(at);
    }
    g_autofree char *key = g_strndup(name.text, name.length);
    if (function.body || !g_hash_table_contains(ptx->functions, key))
        g_hash_table_insert(ptx->functions, g_steal_pointer(&key), g_memdup2(&function, sizeof function));
}

Ptx *ptx_index(char *text) {
    Ptx *ptx = g_new(Ptx, 1);
    ptx->text = text;
    ptx->functions = g_hash_table_new_full(name_hash, g_str_equal, g_free, g_free);
    ptx->variables = g_hash_table_new_full(name_hash, g_str_equal, g_free, NULL);
    const char *at = text;
    for (Token token = ptx_next(&at); token.length; token = ptx_next(&at)) {
        if (token_among(token, " .entry .func ")) {
            index_function(ptx, &at);
        } else if (token_among(token, " .global .const ")) {
            do {
                Token name = ptx_declaration(&at).name;
                g_hash_table_add(ptx->variables, g_strndup(name.text, name.length));
                if (ptx_accept(&at, "=") && token_is(ptx_next(&at), "{"))
                    skip_block(&at);
            } while (ptx_accept(&at, ","));
        } else if (token_is(token, "{")) {
            skip_block(&at);
        }
    }
    return ptx;
}

void ptx_free(Ptx *ptx) {
    g_hash_table_unref(ptx->functions);
    g_hash_table_unref(ptx->variables);
    g_free(ptx->text);
    g_free(ptx);
}

GArray *ptx_layout(const PtxFunction *kernel) {
    g_autoptr(GArray) parameters = g_array_new(false, false, sizeof(KernelParameter));
    uint32_t end = 0;
    Declaration next;
    for (const char *at = kernel->parameters; ptx_next_parameter(&at, &next);) {
        KernelParameter parameter = {(end + next.alignment - 1) / next.alignment * next.alignment, next.bytes};
        end = parameter.offset + parameter.bytes;
        if (end > MAX_PARAMETER_BYTES)
            return NULL;
        g_array_append_val(parameters, parameter);
    }
    return g_steal_pointer(&parameters);
}
