// Runs a program on the virtual device.
#pragma once

#include "sim/base/error.h"
#include "sim/skew.h"

#include <signal.h>

typedef struct {
    char **command;
    uint32_t gpus;
    const char *annotations; // a path, or NULL
    uint64_t seed;
    const SkewSystem *system; // whose GPU the virtual ones answer as
    bool output_to_stderr;    // where standard output is for the trace or a report
} RecordedCommand;

// The path of a temporary folder for files, which a signal that ends skew removes too.
typedef char LogsFolder;
LogsFolder *logs_folder_new(GError **error);
void logs_folder_remove(LogsFolder *folder);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(LogsFolder, logs_folder_remove)

typedef struct {
    int status;       // as waitpid gives it
    bool interrupted; // skew was, and passed that on
    bool has_rank;    // in a virtual world, whether a rank failed, and which
    uint32_t rank;
} RecordedEnd;

// Runs the command once, to its end.
bool recorded_run(const RecordedCommand *recorded, const char *folder, RecordedEnd *end, GError **error);

// For running several programs at once. From its beginning to its end, interrupts go to them and not to skew.
typedef struct {
    const RecordedCommand *recorded;
    const char *folder;
    char **environment; // in which a program finds the device
    GArray *keepers;    // pid_t: of the programs that have not ended; see keeper.h
    int interrupts;
    sigset_t awaited, mask;
} Launcher;

bool launcher_begin(Launcher *launcher, const RecordedCommand *recorded, const char *folder, GError **error);
// Returns the program's keeper, or 0. `output` is a file for all that it prints, or NULL.
pid_t launcher_start(Launcher *launcher, char **command, char **environment, const char *output, GError **error);
// Returns the keeper of a program that has ended, and sets `status`; or else waits a moment, and returns 0.
pid_t launcher_await(Launcher *launcher, int *status);
void launcher_signal(const Launcher *launcher, int number);
// Kills the programs that are left.
void launcher_end(Launcher *launcher);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Launcher, launcher_end)
