// What a plain CUDA kernel touches, from its PTX, its launch and an optional annotation file. Nothing here needs a CUDA
// toolkit, and any thread may call any function. Whatever cannot be proved is said to be uncertain.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct KernelModule KernelModule;
typedef struct Kernel Kernel;
typedef struct KernelAnnotations KernelAnnotations;

// `image` is what __cudaRegisterFatBinary or cuModuleLoadData gets: a fatbin or its wrapper, a cubin, or PTX text.
// Without `copy` it must outlive the module, and is not read until a kernel's parameters or accesses are asked for.
KernelModule *kernel_module_new(const void *image, bool copy);
void kernel_module_free(KernelModule *module);

// The kernel with this mangled name, owned by the module. It reads nothing of the image, and is never NULL.
Kernel *kernel_find(KernelModule *module, const char *mangled);

// The name without parameters or template arguments, such as `ns::scale`.
const char *kernel_name(const Kernel *kernel);

typedef struct {
    uint32_t offset, bytes;
} KernelParameter;

typedef struct {
    bool known; // false if the image does not hold the kernel, or cannot be read
    const KernelParameter *parameters;
    uint32_t count, bytes;
} KernelLayout;

KernelLayout kernel_layout(Kernel *kernel);

// Copies a launch's `void **arguments` to `packed`, which has room for the layout's `bytes`.
void kernel_pack(Kernel *kernel, void *const *arguments, void *packed);

typedef struct {
    uint32_t first, count;
} KernelSpan;

typedef struct {
    uint32_t grid[3], block[3];
    const void *packed; // from kernel_pack, or CU_LAUNCH_PARAM_BUFFER_POINTER
    size_t packed_bytes;
    bool is_dependent; // it may begin before the kernel before it ends
    // To ask about a part of the launch: its blocks on each axis, and the threads of each. A count of 0 is all.
    KernelSpan only_blocks[3], only_threads[3];
    // For annotations: reads the 8 bytes at a device address, or returns false. It may be NULL.
    bool (*load)(uint64_t address, uint64_t *word);
} KernelLaunch;

typedef enum { KERNEL_READ, KERNEL_WRITE, KERNEL_ATOMIC } KernelDirection;

typedef enum {
    KERNEL_EXACT,    // annotated: `count` rows of `bytes`, `stride` apart
    KERNEL_GUESSED,  // the first byte is touched, and any of `bytes` from there may be
    KERNEL_POSSIBLE, // no byte is certain: any of `bytes` may be touched, so a conflict is never more than a warning
} KernelExtent;

// The range begins at `pointer + offset`. Unless it is exact, it may stick out of the allocation that holds `pointer`,
// at either end, and is to be cut to it. Neither `offset` nor `bytes` exceeds 2^52 in size.
typedef struct {
    uint64_t pointer;   // as the launch passed it; 0 with `symbol`
    const char *symbol; // or the mangled name of a __device__ or __constant__ variable, owned by the module
    int64_t offset;
    uint64_t bytes, count, stride;
    KernelDirection direction;
    KernelExtent extent;
    uint32_t part; // how many of the kernel's flags come before it
    bool early;    // a dependent launch makes it before its wait. It is listed once more without this
} KernelAccess;

typedef enum {
    KERNEL_SETS,
    KERNEL_ADDS, // `value` in all, a little at a time
    KERNEL_WAITS_AT_LEAST,
    KERNEL_WAITS_EQUAL,
    KERNEL_MEETS, // a barrier has one of these for each member, in a row: `value` counts those after it
} KernelFlagAction;

// A word that the kernel sets after all of its earlier accesses, or waits for before all of its later ones.
typedef struct {
    uint64_t pointer;
    const char *symbol;
    int64_t offset;
    uint64_t bytes, value;
    KernelFlagAction action;
    bool only_own_gpu; // is sure to see the earlier accesses, since the fence is no wider
} KernelFlag;

static inline bool kernel_flag_waits(const KernelFlag *flag) {
    return flag->action == KERNEL_WAITS_AT_LEAST || flag->action == KERNEL_WAITS_EQUAL;
}

// A word that the kernel seems to use as a flag, in a way that is not understood.
typedef struct {
    const char *why; // NULL if there is none
    KernelFlag flag; // only its place, and not even that if the kernel loads the pointer from memory
    bool waits;      // the kernel spins on this word or on another
    bool may_be_own; // and it may write that one itself, as where its own blocks wait for each other
} KernelOpaqueFlag;

typedef struct {
    KernelAccess *accesses;
    size_t count;
    KernelFlag *flags;
    size_t flag_count;
    KernelOpaqueFlag opaque;
    bool annotated;
    bool triggers;           // it goes on to touch memory after it has let a dependent launch begin
    bool early_unanalysable; // a dependent launch may touch anything before its wait
    // NULL, or why the kernel may also touch anything else, such as "it follows a pointer that it loads from memory".
    // Then each word of the parameters that may be a pointer is listed as a KERNEL_POSSIBLE write.
    char *unanalysable;
    // NULL, or a fault of the annotation file at this launch, with its place and cure. The annotation was not used.
    char *error;
} KernelTouches;

// `annotations` may be NULL.
KernelTouches kernel_touches(Kernel *kernel, const KernelLaunch *launch, const KernelAnnotations *annotations);
void kernel_touches_clear(KernelTouches *touches);

// Reads an annotation file (docs/kernels.md). On failure it returns NULL and sets `error`, which the caller frees.
KernelAnnotations *kernel_annotations_read(const char *path, char **error);
void kernel_annotations_free(KernelAnnotations *annotations);
