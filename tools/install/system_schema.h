// The JSON Schema of system files, from the table of keys.
#pragma once

#include <glib.h>

void write_system_schema(GString *out);
