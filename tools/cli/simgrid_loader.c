// Loading SimGrid and the thirty libraries that it needs takes far longer than most commands do, and only transfers
// that meet on a link need it. So the program carries its adapter as the bytes of a module, and loads that at the first
// need. The module links SimGrid dynamically. It is carried, and not installed, so that the program stays one file.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for memfd_create
#include "models/fabric/simgrid.h"
#include "sim/base/error.h"

#include <dlfcn.h>
#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

__asm__(".pushsection .rodata\n"
        "adapter_start: .incbin \"" ADAPTER_FILE "\"\n"
        "adapter_end: .popsection\n");
extern __attribute__((visibility("hidden"))) const char adapter_start[], adapter_end[];

static const SimGridCalls *load(GError **error) {
    size_t size = (uintptr_t)adapter_end - (uintptr_t)adapter_start;
    errno = EFBIG; // the cause of a short write, which sets none
    int file = memfd_create("skew-simgrid-adapter", MFD_CLOEXEC);
    bool written = file >= 0 && write(file, adapter_start, size) == (ssize_t)size;
    g_autofree char *path = g_strdup_printf("/proc/self/fd/%d", file);
    void *module = written ? dlopen(path, RTLD_LAZY) : NULL;
    __typeof__(simgrid_calls) *calls = module ? (__typeof__(calls))dlsym(module, "simgrid_calls") : NULL;
    if (!calls)
        fail(error, "cannot load SimGrid: %s; install the SimGrid that skew was built with, or build skew again",
             written ? dlerror() : g_strerror(errno));
    close(file);
    return calls ? calls(error) : NULL;
}

const SimGridCalls *simgrid_calls(GError **error) {
    static const SimGridCalls *calls;
    return calls = calls ? calls : load(error);
}
