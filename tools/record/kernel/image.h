// The containers of device code: fatbins, their compression, and cubins. An image comes with no length, so its
// outermost header is believed, as the driver believes it; nothing within may lead outside of that.
#pragma once

#include "tools/record/kernel/kernel.h"

#include <glib.h>

// What a wrapper points to, and otherwise `image` itself.
const void *image_unwrap(const void *image);
size_t image_bytes(const void *image);

// The image's PTX for the newest architecture. If it has none that can be read, NULL, and `reason` says why.
char *image_ptx(const void *image, const char **reason);

// The parameters of the kernels in one of the image's cubins: mangled name -> GArray of KernelParameter.
GHashTable *image_cubin_layouts(const void *image);
