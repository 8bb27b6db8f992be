// Copies and memsets.
#pragma once

#include "streams.h"

typedef struct {
    void *address;
    size_t pitch;
} Rows;

// cudaPitchedPtr and cudaExtent.
typedef struct {
    Rows rows;
    size_t width, height;
} Pitched;
typedef struct {
    size_t width, height, depth;
} Extent;

int copy_rows(Rows to, Rows from, size_t width, size_t height, Stream *stream, bool sync);
int copy_bytes(void *to, const void *from, size_t bytes, Stream *stream, bool sync);
// The host has read the source already, so the stream only writes.
int copy_staged(void *to, const void *from, size_t bytes, Stream *stream);
// `width` counts elements of `element_bytes`.
int fill_rows(Rows to, uint32_t value, size_t element_bytes, size_t width, size_t height, Stream *stream);

// cudaMemcpy3DParms.
typedef struct {
    struct CopySide {
        void *array;
        size_t x, y, z;
        Rows rows;
        size_t width, height;
    } from, to;
    size_t width, height, depth;
    int kind;
} Copy3D;

Copy3D box_of_rows(Rows to, Rows from, size_t width, size_t height);
int copy_box(const Copy3D *box, Stream *stream, bool sync);

// CUDA_MEMCPY3D.
typedef struct {
    struct DriverCopySide {
        size_t x, y, z, level;
        int memory_type;
        void *host, *device, *array, *reserved;
        size_t pitch, height;
    } from, to;
    size_t width, height, depth;
} DriverCopy3D;

Copy3D box_of_driver(const DriverCopy3D *box);
