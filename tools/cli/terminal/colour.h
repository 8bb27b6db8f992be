// Colour is added on the way to a terminal, to the words that begin a line, so that no report knows of it.
#pragma once

#include <glib.h>
#include <stdbool.h>

// Only on a terminal, and not under NO_COLOR or TERM=dumb.
bool colour_is_wanted(int descriptor);

// Appends `text`, which begins a line and may be only part of one.
void colour_append(GString *out, const char *text, size_t length);
