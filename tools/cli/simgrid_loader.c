// Loading SimGrid and the thirty libraries that it needs takes far longer than most commands do, and only transfers
// that meet on a link need it. So the program has its adapter as a module in lib/skew, and loads that at the first
// need.
#include "models/fabric/simgrid.h"
#include "sim/base/error.h"
#include "tools/cli/home.h"

#include <dlfcn.h>

static const SimGridCalls *load(GError **error) {
    g_autofree char *path = home_find("lib/skew/adapter.so");
    void *module = path ? dlopen(path, RTLD_LAZY) : NULL;
    __typeof__(simgrid_calls) *calls = module ? (__typeof__(calls))dlsym(module, "simgrid_calls") : NULL;
    if (!calls)
        fail(error, "cannot load SimGrid: %s; install the SimGrid that skew was built with, or build skew again",
             path ? dlerror() : "the program has no lib/skew/adapter.so");
    return calls ? calls(error) : NULL;
}

const SimGridCalls *simgrid_calls(GError **error) {
    static const SimGridCalls *calls;
    return calls = calls ? calls : load(error);
}
