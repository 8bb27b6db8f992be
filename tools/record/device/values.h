// Stream memory operations, which write a word or wait for one.
#pragma once

#include "streams.h"

// A memset or an upload has just changed these bytes. The words among them that such operations use are written too.
void values_note_overwrite(Stream *stream, const void *address, size_t bytes);
