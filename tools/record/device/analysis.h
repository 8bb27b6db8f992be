// Writes a kernel from what is known of its accesses, or from what its code says.
#pragma once

#include "launches.h"
#include "modules.h"

// It takes `accesses`, and is timed by their bytes.
void kernel_write(Stream *stream, Accesses *accesses, SkewWork work);
void kernel_add_unanalysable(Accesses *accesses, const Stream *stream, const char *name, const char *why);
// A kernel with flags is written as a kernel for each part, with the writes of words and the waits between them.
void kernel_write_analysed(const Launch *launch, const Function *function, Stream *stream);
