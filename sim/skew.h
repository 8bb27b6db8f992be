// skew: checks and simulates multi-GPU programs. This is the library's one public header.
//
// Each object comes from one function and goes with its `_free`, which accepts NULL. A function that can fail returns
// NULL or false and sets a GError whose message has the place, the cause and the cure. A zeroed options struct, or
// NULL, means the defaults; new options are added at the end. A trace must outlive the results made from it.
#ifndef SKEW_H
#define SKEW_H

#include <glib.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

G_BEGIN_DECLS

#define SKEW_VERSION "0.1.0"

typedef enum { SKEW_FORMAT_TEXT, SKEW_FORMAT_JSON, SKEW_FORMAT_CSV } SkewFormat;

// Told of long work as it goes. A simulation calls from its forked child.
typedef struct {
    void (*report)(void *context, size_t done, size_t total); // may be NULL; `total` may grow, and is 0 if not known
    void *context;
    // May be NULL. A new count begins, such as "checking" in "ops". Both texts last for ever.
    void (*stage)(void *context, const char *doing, const char *unit);
} SkewProgress;

// Traces

typedef struct SkewTrace SkewTrace;

typedef struct {
    const char *xla_permute;     // nccl (default), memcpy, memcpy-ready or memcpy-ready-done
    const char *xla_module;      // the one module to take from an XLA dump; by default, all in turn
    uint32_t gpus;               // how many GPUs a workload or a profile is made for; 0 is its own count
    const char *const *settings; // KEY=VALUE, ending with NULL; a workload takes the `work.*` keys, and ignores others
    const char *recorded_on;     // the built-in system that a profile was taken on; by default, the one with its GPU
    FILE *warnings;              // where skew_import says what was wrong with the input, or NULL
    SkewProgress progress;       // told of the reading, and of all that is later done with the trace
} SkewInputOptions;

// Reads a trace file, "-" for standard input, "gen:NAME", PyTorch profiles, an XLA dump or a Chakra workload.
SkewTrace *skew_trace_open(const char *path, const SkewInputOptions *options, GError **error);
// Reads a trace from memory. Messages call it `name`.
SkewTrace *skew_trace_parse(const char *name, const char *text, GError **error);
void skew_trace_free(SkewTrace *trace);

// The files that skew_trace_open may read for this path, ending with NULL. Free it with g_strfreev.
char **skew_input_files(const char *path);

// Writes any input that skew_trace_open reads as a trace file.
bool skew_import(const char *path, const SkewInputOptions *options, FILE *out, GError **error);

// Workloads, which are the inputs "gen:NAME"

// Lists them, with the built-in models. With a `name`, it lists that one and its `work.*` keys.
bool skew_workload_write_list(const char *name, SkewFormat format, FILE *out, GError **error);

// Checking

typedef struct SkewCheck SkewCheck;

typedef enum { SKEW_CLEAN, SKEW_FAULTY, SKEW_UNKNOWN } SkewVerdict;

typedef struct {
    uint32_t line, rank;
    const char *name;   // the op's `name`, or else its kind
    const char *stream; // NULL for work of the host
    const char *at;     // its innermost source location, or NULL
} SkewSite;

typedef struct {
    const char *kind;       // race, use-after-free, use-before-alloc, deadlock, mismatch or capture; warnings have more
    const char *hazard;     // RAW, WAR or WAW for a race, or NULL
    const char *buffer;     // NULL where no buffer is at fault
    SkewSite first, second; // a site that does not apply has line 0
    const char *message;
} SkewFinding;

// The verdict for every possible timing. `gpus` replaces the trace's rank count, unless it is 0.
SkewCheck *skew_check(const SkewTrace *trace, uint32_t gpus, GError **error);
void skew_check_free(SkewCheck *check);

SkewVerdict skew_check_verdict(const SkewCheck *check);
// These return NULL for an index past the last.
const SkewFinding *skew_check_finding(const SkewCheck *check, size_t index);
const SkewFinding *skew_check_warning(const SkewCheck *check, size_t index);

// As text, the warnings are left to skew_check_write_warnings. JSON holds them.
void skew_check_write(const SkewCheck *check, SkewFormat format, FILE *out);
void skew_check_write_warnings(const SkewCheck *check, FILE *out);

// A gate: checks many inputs, and accepts the faults that are known

typedef struct SkewGate SkewGate;

// What it points to must outlive the gate.
typedef struct {
    SkewInputOptions input; // its `gpus` also replaces each trace's rank count
    const char *suppress;   // a suppression file
    const char *root;       // the repository's folder; by default, the Git checkout around the current folder, or that
    bool for_json, for_sarif, for_suppressions; // keep what those reports need
} SkewGateOptions;

SkewGate *skew_gate_new(const SkewGateOptions *options, GError **error);
void skew_gate_free(SkewGate *gate);

// Checks one more input that skew_trace_open reads. The result is the gate's, and lasts until the next call. Accepted
// faults are not among its findings. A failure goes into the gate's reports too, and the gate can go on.
const SkewCheck *skew_gate_check(SkewGate *gate, const char *path, GError **error);
// The gravest so far. An input that failed counts as unknown.
SkewVerdict skew_gate_verdict(const SkewGate *gate);

// As text, a line that sums up two inputs or more. As JSON, every result; for one input, that alone.
void skew_gate_write(const SkewGate *gate, SkewFormat format, FILE *out);
// The suppressions that are stale, or that match more than they accept.
void skew_gate_write_warnings(const SkewGate *gate, FILE *out);
void skew_gate_write_sarif(const SkewGate *gate, FILE *out);
// A suppression file that accepts every race and lifetime fault found. Those that had no reason get `reason`, which
// may be NULL.
void skew_gate_write_suppressions(const SkewGate *gate, const char *reason, FILE *out);

// Systems

typedef struct SkewSystem SkewSystem;

// A built-in system's name, a system file's path, or NULL for h100-sxm.
SkewSystem *skew_system_open(const char *name, GError **error);
// The built-in system that the trace was recorded on, or NULL.
const char *skew_trace_system(const SkewTrace *trace);
// The system `name` or, if that is NULL, the trace's own, with each of `settings` (KEY=VALUE, ending with NULL) but the
// `work.*` keys. Any of the three may be NULL.
SkewSystem *skew_system_for(const SkewTrace *trace, const char *name, const char *const *settings, GError **error);
// Changes one value of the system file, such as "nvlink.gb_per_s" to "50" or "400Gbit".
bool skew_system_set(SkewSystem *system, const char *key, const char *value, GError **error);
// The same, from "KEY=VALUE".
bool skew_system_assign(SkewSystem *system, const char *setting, GError **error);
void skew_system_free(SkewSystem *system);

// Gives the system the node that a file of `nvidia-smi topo -m` output, or of NCCL's topology XML, describes. What it
// took for granted goes to `notes`, which may be NULL.
bool skew_system_import(SkewSystem *system, const char *path, FILE *notes, GError **error);
// Writes a system file that holds what differs from its built-in base.
void skew_system_save(const SkewSystem *system, FILE *out);
// Every value with its unit and source, and as text a matrix of the links. The JSON is a system file.
void skew_system_write(const SkewSystem *system, SkewFormat format, FILE *out);
void skew_system_write_list(SkewFormat format, FILE *out);

// Simulating

typedef struct SkewRun SkewRun;

// Extra delays, each for one op: a witness file.
typedef struct SkewDelays SkewDelays;

SkewDelays *skew_delays_open(const char *path, GError **error);
void skew_delays_write(const SkewDelays *delays, FILE *out);
void skew_delays_free(SkewDelays *delays);

typedef struct {
    uint32_t gpus;  // replaces the trace's rank count
    uint32_t nodes; // spreads the GPUs over this many nodes; by default nodes fill one by one
    double jitter;  // each duration varies by up to this fraction, either way
    uint64_t seed;
    const SkewDelays *delays;
    bool one_thread;    // one thread makes the calls for all the GPUs of a node
    bool by_step;       // play each step of a ring or a tree, and not whole flows
    bool no_residuals;  // replay a profile by the model alone
    bool critical_path; // find the critical path
    bool timeline;      // also keep what ran when, for the reports that draw it
} SkewRunOptions;

typedef struct {
    double compute_us;      // a kernel, memset or copy within the GPU was running
    double comm_us;         // a collective, or a copy over a link, was running
    double exposed_comm_us; // the part of comm_us with no compute beside it
    double idle_us;         // neither
    double flops;
    double compute_cycles; // compute_us on the GPU's clock
} SkewGpuTime;

// Checks the trace and simulates it once. The simulation runs in a forked child, since SimGrid allows a process only
// one.
SkewRun *skew_run(const SkewTrace *trace, const SkewSystem *system, const SkewRunOptions *options, GError **error);
void skew_run_free(SkewRun *run);

const SkewCheck *skew_run_check(const SkewRun *run);
double skew_run_time_us(const SkewRun *run);
// Whether data went wrong, or the program hung or broke a rule of NCCL or of graph capture.
bool skew_run_wrong(const SkewRun *run);
// NULL for a GPU past the last.
const SkewGpuTime *skew_run_gpu(const SkewRun *run, uint32_t gpu);

// What the critical path spends on the ops of one name, in one way.
typedef struct {
    const char *kind; // gpu, transfer, latency, host, call, wake or delay
    const char *name;
    const char *link; // the kind that set the pace of a transfer, or NULL
    uint32_t line;    // of the first such op; 0 for calls and wakes, which are one part each
    double time_us;
} SkewCritical;

// The parts, longest first, add up to the run's time. False past the last, or if the options asked for no path.
bool skew_run_critical(const SkewRun *run, size_t index, SkewCritical *part);

void skew_run_write(const SkewRun *run, SkewFormat format, FILE *out);
void skew_run_write_warnings(const SkewRun *run, FILE *out);

// What a run yields

// From the `tokens`, `model_flops`, `hbm_bytes` and `dtype` of the trace's header, which workloads give. What is 0 is
// not known.
typedef struct {
    double tokens_per_s; // of all GPUs together
    double mfu;          // model FLOPs utilisation, as a fraction of the GPUs' peak
    double hbm_bytes;    // the most that one GPU holds
    bool fits;           // false only if that is known, and more than a GPU has
} SkewYield;

SkewYield skew_run_yield(const SkewRun *run);

// Timing one collective

typedef struct SkewCollective SkewCollective;

// Times `op`, such as "all_reduce" or "send_recv", as nccl-tests does: called back to back, with nothing beside it.
// `sizes` is a list such as "8,1M" or "1K..1G", or NULL for 8 bytes to 1 GiB. The GPUs are one node's by default.
SkewCollective *skew_collective(const char *op, const char *sizes, const SkewSystem *system,
                                const SkewRunOptions *options, GError **error);
void skew_collective_free(SkewCollective *collective);

// For the size with this index; negative past the last.
double skew_collective_time_us(const SkewCollective *collective, size_t index);

void skew_collective_write(const SkewCollective *collective, SkewFormat format, FILE *out);
void skew_collective_write_warnings(const SkewCollective *collective, FILE *out);

// Calibrating

typedef struct SkewCalibration SkewCalibration;

// The first four replace what the logs say.
typedef struct {
    const char *collective;
    uint32_t gpus, nodes;
    const char *launch;      // process or one-thread
    const char *const *keys; // those to fit, ending with NULL; by default, those that the logs bear on
} SkewCalibrateOptions;

// Fits a copy of `base` to nccl-tests logs, CSV curves or results of `skew hw`. `paths` ends with NULL.
SkewCalibration *skew_calibrate(const char *const *paths, const SkewSystem *base, const SkewCalibrateOptions *options,
                                GError **error);
void skew_calibration_free(SkewCalibration *calibration);

const SkewSystem *skew_calibration_system(const SkewCalibration *calibration);

void skew_calibration_write(const SkewCalibration *calibration, SkewFormat format, FILE *out);
// What it assumed, and what it skipped.
void skew_calibration_write_warnings(const SkewCalibration *calibration, FILE *out);

// Comparing with hardware

// A result file of `skew hw`.
typedef struct SkewMeasurement SkewMeasurement;
typedef struct SkewComparison SkewComparison;

// It refuses a result from the virtual device, which measures nothing.
SkewMeasurement *skew_measurement_open(const char *path, GError **error);
void skew_measurement_free(SkewMeasurement *measurement);

// The number of ranks that ran.
uint32_t skew_measurement_gpus(const SkewMeasurement *measurement);
// The built-in system to compare it with by default, or NULL.
const char *skew_measurement_system(const SkewMeasurement *measurement);

// Simulates the trace that was measured, on as many GPUs and with the same delays. `measurement` must outlive the
// result.
SkewComparison *skew_compare(const SkewTrace *trace, const SkewMeasurement *measurement, const SkewSystem *system,
                             const SkewRunOptions *options, GError **error);
void skew_comparison_free(SkewComparison *comparison);

// False if the hardware went wrong in a way that the check did not predict.
bool skew_comparison_agrees(const SkewComparison *comparison);

void skew_comparison_write(const SkewComparison *comparison, SkewFormat format, FILE *out);
void skew_comparison_write_warnings(const SkewComparison *comparison, FILE *out);

// Exploring

typedef struct SkewExplore SkewExplore;

// The noise of random runs, where the user names none.
#define SKEW_USUAL_JITTER 0.1

typedef struct {
    SkewRunOptions run; // its jitter is the noise of the random runs, and its seed that of the first
    uint32_t runs;      // how many of them
} SkewExploreOptions;

// Counts the random runs that go wrong, and then searches for delays that make each finding happen.
SkewExplore *skew_explore(const SkewTrace *trace, const SkewSystem *system, const SkewExploreOptions *options,
                          GError **error);
void skew_explore_free(SkewExplore *explore);

const SkewCheck *skew_explore_check(const SkewExplore *explore);
uint32_t skew_explore_wrong_runs(const SkewExplore *explore);
// The witness of the check's finding with this index, or NULL if it has none.
const SkewDelays *skew_explore_witness(const SkewExplore *explore, size_t finding);
// The one with the least delay, or NULL if no finding has any.
const SkewDelays *skew_explore_best_witness(const SkewExplore *explore);

void skew_explore_write(const SkewExplore *explore, SkewFormat format, FILE *out);
void skew_explore_write_warnings(const SkewExplore *explore, FILE *out);

// Repairing

typedef struct SkewFix SkewFix;

typedef struct {
    SkewInputOptions input;
    SkewRunOptions run; // for timing the candidates
    bool prune;         // also drop, or lighten, the waits that no access needs
} SkewFixOptions;

// Adds the synchronisation that removes every race and lifetime fault of an input that skew_trace_open reads. It
// keeps the input's own text, and so takes the path. A `system` of NULL is the input's own, with the input's settings.
SkewFix *skew_fix(const char *path, const SkewSystem *system, const SkewFixOptions *options, GError **error);
void skew_fix_free(SkewFix *fix);

// The text of the repaired trace, or NULL if no repair was found.
const char *skew_fix_trace(const SkewFix *fix);
// The verdict on the repaired trace or, without one, on the input.
SkewVerdict skew_fix_verdict(const SkewFix *fix);

void skew_fix_write(const SkewFix *fix, SkewFormat format, FILE *out);
void skew_fix_write_warnings(const SkewFix *fix, FILE *out);

// Sweeping

typedef struct SkewSweep SkewSweep;

// Every array ends with NULL, and may itself be NULL. VALUES is a list, whose items may be ranges: "2,3", "8..64"
// (doubling), "10..50:20" (adding) or "1..100:x10" (multiplying).
typedef struct {
    SkewInputOptions input; // its settings, of the system or the workload, hold for every point
    SkewRunOptions run;
    const char *const *systems; // names or paths
    const char *gpus;           // VALUES; by default, the input's own count
    const char *const *vary;    // KEY=VALUES
    uint32_t runs;              // random runs for each point that can go wrong, as skew_explore makes them
    uint32_t jobs;              // points at once; by default, one for each processor
    const char *out;            // a folder that keeps the points, for later sweeps and other tasks
    // Where several processes share `out`, which of how many this is. Only task 0 gets every point.
    uint32_t task, tasks;
    uint32_t tasks_here; // those on this machine, which share its processors
    SkewProgress progress;
} SkewSweepOptions;

// Runs every combination on an input that skew_trace_open reads, in forked children. A point that fails keeps its
// error, and costs no other; if all fail alike, so does the sweep.
SkewSweep *skew_sweep(const char *path, const SkewSweepOptions *options, GError **error);
void skew_sweep_free(SkewSweep *sweep);

// The points that failed, or that `out` could not keep.
size_t skew_sweep_failures(const SkewSweep *sweep);

void skew_sweep_write(const SkewSweep *sweep, SkewFormat format, FILE *out);
// The points' errors too.
void skew_sweep_write_warnings(const SkewSweep *sweep, FILE *out);

// Pictures

// Each writes one HTML page that needs no other file. A run's has a timeline if its options asked for one.
void skew_check_write_html(const SkewCheck *check, FILE *out);
void skew_run_write_html(const SkewRun *run, FILE *out);
void skew_comparison_write_html(const SkewComparison *comparison, FILE *out);
void skew_sweep_write_html(const SkewSweep *sweep, FILE *out);
// It simulates the best witness once more, to draw it.
bool skew_explore_write_html(const SkewExplore *explore, FILE *out, GError **error);

// The timeline that the run's options asked for, as JSON for Perfetto.
void skew_run_write_timeline(const SkewRun *run, FILE *out);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewTrace, skew_trace_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewCheck, skew_check_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewGate, skew_gate_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewSystem, skew_system_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewRun, skew_run_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewCollective, skew_collective_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewCalibration, skew_calibration_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewMeasurement, skew_measurement_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewComparison, skew_comparison_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewDelays, skew_delays_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewExplore, skew_explore_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewFix, skew_fix_free)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(SkewSweep, skew_sweep_free)

G_END_DECLS

#endif
