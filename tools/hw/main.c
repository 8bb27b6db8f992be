// The backend: the program that `skew hw` becomes. It is a program apart so that `skew` never links CUDA.
#include "tools/cli/hw.h"
#include "tools/cli/terminal/progress.h"
#include "tools/cli/terminal/terminal.h"
#include "tools/hw/run/series.h"
#include "tools/record/skew_record.h"

#include <unistd.h>

// With threads or devices stuck, nothing can be freed, and the libraries' own exit handlers would hang. The driver
// ends what runs on the devices once the process is gone.
static G_NORETURN void abandon(Status status, const GError *error) {
    int code = status_conclude(status, error);
    fflush(NULL);
    _exit(code);
}

static bool refuse_hang(const SkewCheck *check, GError **error) {
    for (uint32_t i = 0; i < check->findings->len; i++) {
        const Reported *reported = &g_array_index(check->findings, Reported, i);
        FindingKind kind = reported->finding->kind;
        if (kind == FINDING_DEADLOCK || kind == FINDING_MISMATCH)
            return fail_at(error, check->plan->program->file, reported->shown.first.line,
                           "`skew check` finds a %s here, which can hang the devices; repair it, or give --force to "
                           "run it under the watchdog",
                           reported->shown.kind);
    }
    return true;
}

static Status status_of(const Measurement *result) {
    bool is_recorded = result->origin == ORIGIN_VIRTUAL && result->conclusion == ENDED_UNOBSERVED;
    return result->conclusion == ENDED_RIGHT || is_recorded ? STATUS_FINE : STATUS_FAULTY;
}

static Status run_script(const HwOptions *given, const Script *script, Driver *driver, Measurement *result,
                         GError **error) {
    g_auto(Outfile) output = {0};
    if (given->options.output && !outfile_open(&output, given->options.output, &given->options, error))
        return STATUS_BAD_INPUT;
    g_autoptr(RunState) run_state = run_state_new(script, driver);
    if (!series_run(run_state, &(RunSeriesOptions){given->runs, given->stretch, given->timeout_s}, result, error)) {
        outfile_clear(&output);
        abandon(STATUS_BAD_INPUT, *error);
    }
    if (given->options.output) {
        measurement_save(result, output.file);
        outfile_commit(&output, error);
    } else {
        fputs("note: nothing is saved; give -o FILE, and then use `skew compare`\n", stderr);
    }
    (given->options.json ? measurement_save : measurement_print)(result, stdout);
    if (result->conclusion == ENDED_HUNG || result->conclusion == ENDED_IN_ERROR) {
        outfile_clear(&output);
        abandon(status_of(result), *error);
    }
    return status_of(result);
}

static Status run_checked(const HwOptions *given, const SkewTrace *trace, const SkewCheck *check, GError **error) {
    const Program *program = check->plan->program;
    const SkewDelays *delays = given->run.delays;
    g_autoptr(SkewMeasurement) result = measurement_new();
    g_autoptr(Delays) bound = delays ? delays_bind(delays, check->plan, result->notes, error) : NULL;
    if ((delays && !bound) || (!given->force && !refuse_hang(check, error)))
        return STATUS_BAD_INPUT;
    result->trace = g_strdup(program->shown_file);
    result->digest = measurement_digest(program);
    result->ranks = check->plan->ranks;
    result->delays = delays ? witness_for_hardware(delays, check, result->notes) : NULL;
    Machine machine;
    g_autoptr(GError) absence = NULL;
    Driver *driver =
        driver_open(MIN(given->devices, result->ranks), script_needs_nccl(program), &machine, result, &absence);
    if (!driver) {
        fprintf(stderr, "skew: %s\n", absence->message);
        return STATUS_UNKNOWN;
    }
    result->origin = machine.origin;
    const char *name = given->options.system ? given->options.system : measurement_builtin_system(result);
    g_autoptr(SkewSystem) system = skew_system_for(trace, name, (const char *const *)given->options.settings, error);
    result->system = system ? g_strdup(system->name) : NULL;
    g_autoptr(Script) script =
        system ? script_new(check, &machine, &(ScriptOptions){system, result->delays, given->scale}, error) : NULL;
    Status status = script ? run_script(given, script, driver, result, error) : STATUS_BAD_INPUT;
    driver_close(driver);
    return status;
}

static Status run(int argc, char **argv, GError **error) {
    g_auto(HwOptions) given = {0};
    if (!hw_parse(argc, argv, &given, error))
        return STATUS_BAD_INPUT;
    g_autoptr(SkewSystem) trial = options_system(&given.options, error); // a misspelt key need not wait for a device
    g_autoptr(SkewTrace) trace = trial ? options_trace(&given.options, error) : NULL;
    g_autoptr(SkewCheck) check = trace ? skew_check(trace, given.run.gpus, error) : NULL;
    progress_end(); // its thread would disturb the timing
    return check ? run_checked(&given, trace, check, error) : STATUS_BAD_INPUT;
}

int main(int argc, char **argv) {
    terminal_open();
    skew_record_pause(); // only the threads that stand for the trace's are recorded
    g_autoptr(GError) error = NULL;
    Status status = run(argc, argv, &error);
    return status_conclude(status, error);
}
