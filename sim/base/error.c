#include "sim/base/error.h"

#include "sim/base/text.h"

bool fail_at_va(GError **error, const char *file, uint32_t line, const char *format, va_list arguments) {
    g_autoptr(GString) message = g_string_new(file);
    if (line)
        g_string_append_printf(message, ":%u", line);
    if (file)
        g_string_append(message, ": ");
    g_string_append_vprintf(message, format, arguments);
    g_autofree char *safe = text_printable(message->str);
    g_set_error_literal(error, g_quark_from_static_string("skew"), 0, safe);
    return false;
}

bool fail(GError **error, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fail_at_va(error, NULL, 0, format, arguments);
    va_end(arguments);
    return false;
}

bool fail_at(GError **error, const char *file, uint32_t line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fail_at_va(error, file, line, format, arguments);
    va_end(arguments);
    return false;
}
