// The files below a folder, to be found by the ends of their paths.
#pragma once

#include <glib.h>

// It passes over links to folders, hidden folders and installed packages, and stops at a limit.
GHashTable *listing_new(const char *root);

// The path from the root of the one file that ends with `tail`, or NULL if there are none or several.
const char *listing_find(GHashTable *listing, const char *tail);
