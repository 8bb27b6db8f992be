// A file's bytes, unpacked if they are gzip'd. A small gzip file can stand for terabytes, so one that expands as no
// real input does is refused once it has also grown large.
#pragma once

#include "sim/base/error.h"

typedef struct Unzip Unzip;

// "-" is standard input.
Unzip *unzip_open(const char *path, GError **error);
void unzip_free(Unzip *file);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Unzip, unzip_free)

// Returns how many bytes it read, which are fewer than `wanted` only at the end or at a fault. `lines` is how many the
// caller has met so far, since they cost more than their bytes.
size_t unzip_read(Unzip *file, void *to, size_t wanted, uint32_t lines);

// Why reading stopped short, with the cure; or NULL.
const char *unzip_fault(const Unzip *file);
// How many bytes it has given.
uint64_t unzip_offset(const Unzip *file);
