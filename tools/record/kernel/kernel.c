// Modules and kernels. Each part is made on first use, under the module's lock.
#include "tools/record/kernel/kernel.h"

#include "sim/base/hash.h"
#include "sim/base/text.h"
#include "tools/record/kernel/annotations.h"
#include "tools/record/kernel/flow.h"
#include "tools/record/kernel/image.h"
#include "tools/record/kernel/name.h"

#include <string.h>

enum { MAX_ANSWERS = 1024 };

struct KernelModule {
    GMutex lock;
    const void *image;
    void *copy;
    GHashTable *kernels; // mangled name -> Kernel
    bool read;
    Ptx *ptx;
    const char *no_ptx;        // why
    GHashTable *cubin_layouts; // read only for a kernel that is not in the PTX
};

struct Kernel {
    KernelModule *module;
    char *mangled, *name;
    bool found;
    GArray *parameters; // NULL if they are not known
    KernelLayout layout;
    const PtxFunction *function;
    Code *code;
    GHashTable *answers; // a launch's dimensions and parameters -> Parts
};

static Parts parts_new(void) {
    return (Parts){g_array_new(false, false, sizeof(KernelAccess)),
                   .flags = g_array_new(false, false, sizeof(KernelFlag))};
}

static void answer_free(void *data) {
    Parts *answer = data;
    g_array_unref(answer->accesses);
    g_array_unref(answer->flags);
    g_free(answer);
}

static void kernel_free(void *data) {
    Kernel *kernel = data;
    g_clear_pointer(&kernel->parameters, g_array_unref);
    g_clear_pointer(&kernel->code, code_free);
    g_clear_pointer(&kernel->answers, g_hash_table_unref);
    g_free(kernel->mangled);
    g_free(kernel->name);
    g_free(kernel);
}

KernelModule *kernel_module_new(const void *image, bool copy) {
    KernelModule *module = g_new0(KernelModule, 1);
    g_mutex_init(&module->lock);
    module->image = image;
    if (copy) {
        image = image_unwrap(image);
        module->image = module->copy = g_memdup2(image, image_bytes(image));
    }
    module->kernels = g_hash_table_new_full(name_hash, g_str_equal, NULL, kernel_free);
    return module;
}

void kernel_module_free(KernelModule *module) {
    if (!module)
        return;
    g_hash_table_unref(module->kernels);
    g_clear_pointer(&module->ptx, ptx_free);
    g_clear_pointer(&module->cubin_layouts, g_hash_table_unref);
    g_mutex_clear(&module->lock);
    g_free(module->copy);
    g_free(module);
}

Kernel *kernel_find(KernelModule *module, const char *mangled) {
    g_mutex_lock(&module->lock);
    Kernel *kernel = g_hash_table_lookup(module->kernels, mangled);
    if (!kernel) {
        kernel = g_new(Kernel, 1);
        *kernel = (Kernel){.module = module, .mangled = g_strdup(mangled), .name = name_shorten(mangled)};
        g_hash_table_insert(module->kernels, kernel->mangled, kernel);
    }
    g_mutex_unlock(&module->lock);
    return kernel;
}

const char *kernel_name(const Kernel *kernel) {
    return kernel->name;
}

static void read_module(KernelModule *module) {
    module->read = true;
    module->image = image_unwrap(module->image);
    char *text = image_ptx(module->image, &module->no_ptx);
    if (text) {
        module->ptx = ptx_index(text);
        module->no_ptx = "its module's PTX does not hold it";
    }
}

static GArray *find_parameters(Kernel *kernel) {
    KernelModule *module = kernel->module;
    if (!module->read)
        read_module(module);
    const PtxFunction *function = module->ptx ? g_hash_table_lookup(module->ptx->functions, kernel->mangled) : NULL;
    GArray *parameters = function && function->body ? ptx_layout(function) : NULL;
    if (parameters) {
        kernel->function = function;
        return parameters;
    }
    if (!module->cubin_layouts)
        module->cubin_layouts = image_cubin_layouts(module->image);
    parameters = g_hash_table_lookup(module->cubin_layouts, kernel->mangled);
    return parameters ? g_array_ref(parameters) : NULL;
}

KernelLayout kernel_layout(Kernel *kernel) {
    g_mutex_lock(&kernel->module->lock);
    KernelLayout *layout = &kernel->layout;
    if (!kernel->found && (kernel->parameters = find_parameters(kernel))) {
        *layout = (KernelLayout){true, (void *)kernel->parameters->data, kernel->parameters->len, 0};
        for (uint32_t i = 0; i < layout->count; i++)
            layout->bytes = MAX(layout->bytes, layout->parameters[i].offset + layout->parameters[i].bytes);
    }
    kernel->found = true;
    g_mutex_unlock(&kernel->module->lock);
    return *layout;
}

void kernel_pack(Kernel *kernel, void *const *arguments, void *packed) {
    KernelLayout layout = kernel_layout(kernel);
    if (layout.bytes)
        memset(packed, 0, layout.bytes);
    for (uint32_t i = 0; i < layout.count; i++)
        if (layout.parameters[i].bytes)
            memcpy((char *)packed + layout.parameters[i].offset, arguments[i], layout.parameters[i].bytes);
}

static GBytes *launch_key(const KernelLaunch *launch) {
    GString *key = g_string_new_len((const char *)launch->grid, sizeof launch->grid);
    g_string_append_len(key, (const char *)launch->block, sizeof launch->block);
    g_string_append_len(key, (const char *)launch->only_blocks, sizeof launch->only_blocks);
    g_string_append_len(key, (const char *)launch->only_threads, sizeof launch->only_threads);
    g_string_append_c(key, (char)launch->is_dependent);
    return g_string_free_to_bytes(g_string_append_len(key, launch->packed, (gssize)launch->packed_bytes));
}

// Programs repeat their launches, and a large kernel takes milliseconds to follow.
static Parts analyse(Kernel *kernel, const KernelLaunch *launch) {
    KernelModule *module = kernel->module;
    if (!kernel->function || launch->packed_bytes < kernel->layout.bytes) {
        Parts none = parts_new();
        none.unanalysable = kernel->function ? "its launch passed too few bytes of parameters" : module->no_ptx;
        none.early_unanalysable = launch->is_dependent;
        return none;
    }
    g_autoptr(GBytes) key = launch_key(launch);
    g_mutex_lock(&module->lock);
    if (!kernel->code) {
        kernel->code = code_translate(module->ptx, kernel->function, kernel->parameters);
        kernel->answers =
            g_hash_table_new_full(g_bytes_hash, g_bytes_equal, (GDestroyNotify)g_bytes_unref, answer_free);
    }
    Parts *answer = g_hash_table_lookup(kernel->answers, key);
    if (!answer) {
        answer = g_new(Parts, 1);
        *answer = parts_new();
        parts_find(kernel->code, launch, answer);
        if (g_hash_table_size(kernel->answers) == MAX_ANSWERS)
            g_hash_table_remove_all(kernel->answers);
        g_hash_table_insert(kernel->answers, g_steal_pointer(&key), answer);
    }
    Parts parts = *answer;
    parts.accesses = g_array_copy(answer->accesses);
    parts.flags = g_array_copy(answer->flags);
    g_mutex_unlock(&module->lock);
    return parts;
}

KernelTouches kernel_touches(Kernel *kernel, const KernelLaunch *launch, const KernelAnnotations *annotations) {
    KernelLayout layout = kernel_layout(kernel);
    Parts parts = analyse(kernel, launch);
    g_autoptr(GError) error = NULL;
    if (annotations)
        annotations_apply(annotations, kernel->mangled, kernel->name, layout, launch, &parts, &error);
    KernelTouches touches = {.opaque = parts.opaque,
                             .annotated = parts.annotated,
                             .triggers = parts.triggers,
                             .early_unanalysable = parts.early_unanalysable,
                             .error = error ? g_strdup(error->message) : NULL};
    if (parts.unanalysable) {
        touches.unanalysable = text_printable(parts.unanalysable);
        flow_candidates(launch, parts.accesses);
    }
    touches.count = parts.accesses->len;
    touches.accesses = (void *)g_array_free(parts.accesses, false);
    touches.flag_count = parts.flags->len;
    touches.flags = (void *)g_array_free(parts.flags, false);
    return touches;
}

void kernel_touches_clear(KernelTouches *touches) {
    g_free(touches->accesses);
    g_free(touches->flags);
    g_free(touches->unanalysable);
    g_free(touches->error);
    *touches = (KernelTouches){0};
}
