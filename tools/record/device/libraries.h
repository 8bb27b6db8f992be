// What the stand-ins for cuBLAS and cuDNN share: handles, and descriptors that keep whatever is set on them.
#pragma once

#include "launches.h"

typedef struct {
    int gpu;
    Handle stream;
    int pointer_mode, math_mode;
} Library;

Stream *library_stream(const Library *library);

typedef struct {
    struct Attribute *attributes;
    size_t count;
} Descriptor;

void descriptor_set(Descriptor *descriptor, int key, const void *value, size_t bytes);
// Copies at most `room` bytes, and returns how many the attribute has: 0 if it was never set.
size_t descriptor_get(const Descriptor *descriptor, int key, void *value, size_t room);
// An integer or a pointer of any width.
int64_t descriptor_number(const Descriptor *descriptor, int key, int64_t otherwise);
Descriptor *descriptor_new(void);
