// Words that streams and kernels write and wait for.
#pragma once

#include "../kernel/kernel.h"
#include "regions.h"
#include "streams.h"

// A memset or an upload has just changed these bytes. The words among them that such operations use are written too.
void values_note_overwrite(Stream *stream, const void *address, size_t bytes);
// The kernel or the call of this name writes these bytes, with values that are not known. With `as_flag`, a word there
// counts even if it is first waited for later.
void values_note_unknown_write(Range range, const char *writer, bool as_flag);

// A counter may hold all but the last of what a kernel adds to it, while the accesses before the flag go on.
void values_begin_adding(Stream *stream, const char *kernel, void *address, const KernelFlag *flag);
// Writes what a kernel does with the flag at `address`.
int values_write_flag(Stream *stream, const char *kernel, void *address, const KernelFlag *flag);
