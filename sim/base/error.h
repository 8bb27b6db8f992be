// Errors. Every failure is a GError whose message gives the place, the cause and the cure.
#pragma once

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>

// Sets `error` and returns false, so that a caller can `return fail(...)`.
bool fail(GError **error, const char *format, ...) G_GNUC_PRINTF(2, 3);

// The same, with `file:line: ` in front. Line 0 stands for the whole file.
bool fail_at(GError **error, const char *file, uint32_t line, const char *format, ...) G_GNUC_PRINTF(4, 5);
bool fail_at_va(GError **error, const char *file, uint32_t line, const char *format, va_list arguments)
    G_GNUC_PRINTF(4, 0);
