// The system that an input runs on: the one named, or else the one that it was recorded on, with the user's settings.
#include "models/system/system.h"
#include "sim/trace/trace.h"
#include "sim/workload/settings.h"

#include <string.h>

const char *skew_trace_system(const SkewTrace *trace) {
    const Recorded *recorded = trace->program->recorded;
    return recorded ? system_builtin_named(program_text(trace->program, recorded->system)) : NULL;
}

static bool assign(SkewSystem *system, const char *setting, GError **error) {
    g_autofree char *name = g_strndup(setting, strcspn(setting, "="));
    const char *meant = settings_nearest(name);
    return meant ? fail(error, "there is no key `%s`; did you mean `%s`?", name, meant)
                 : skew_system_assign(system, setting, error);
}

SkewSystem *skew_system_for(const SkewTrace *trace, const char *name, const char *const *settings, GError **error) {
    g_autoptr(SkewSystem) system = skew_system_open(name || !trace ? name : skew_trace_system(trace), error);
    for (; system && settings && *settings; settings++)
        if (!g_str_has_prefix(*settings, "work.") && !assign(system, *settings, error))
            return NULL;
    return g_steal_pointer(&system);
}
