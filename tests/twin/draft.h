// A random trace in the making.
//
// Order comes from batons. A baton owns a set of buffers, only its holder touches them, and it is handed from place to
// place by a randomly chosen kind of synchronisation. A trace is therefore clean until a hand-over slips. Whatever
// waits stands below what it waits for, so it is also free of deadlock.
#pragma once

#include "tests/twin/generate.h"

#include <glib.h>
#include <stdbool.h>

// A place's stream is one of these. The last two are declared blocking in some traces.
enum { ON_HOST = -1, ON_DEFAULT, ON_S1, ON_S2, ON_B1, ON_B2, STREAM_CHOICES };

typedef struct {
    int rank, thread, gpu, stream;
    int period; // the same happens `period` ranks further on, and so on: 1 means on every rank
} Place;

// There is a copy of a baton every `at.period` ranks. The first owns its buffers on GPUs 0 to `at.period` - 1.
typedef struct {
    int id; // ends the names of its buffers and its graph
    Place at;
    bool has_graph;
    Place graph_at;
} Baton;

typedef struct {
    GRand *dice;
    GString *text; // with ' for "
    GStringChunk *strings;
    unsigned features;
    int ranks;
    int unit;         // bytes in the smallest piece of a buffer
    bool blocking;    // whether ON_B1 and ON_B2 are
    uint32_t some;    // the members of the communicator "some", as bits
    int slip_percent; // the chance of a slip at each opportunity
    int slips_left;
    int values_left; // how many more value ops the unrolled trace may have
    int iterations;  // how often the current line runs
    int serial;      // for fresh names and values
    bool capturing;
} Draft;

// draft.c: dice and lines. Strings live as long as the draft. No expression may roll twice, since C leaves the order of
// the rolls to the compiler.
int draft_below(Draft *d, int limit);
bool draft_chance(Draft *d, int percent);
bool draft_may(Draft *d, unsigned feature, int percent);
bool draft_slips(Draft *d);
const char *draft_pick(Draft *d, const char *words); // one of several words with spaces between them
const char *draft_text(Draft *d, const char *format, ...) G_GNUC_PRINTF(2, 3);
// How an op at `place` names GPU or rank `target`, where relative numbers count from `origin`.
const char *draft_number(Draft *d, Place place, int origin, int target);
const char *draft_stream_name(int stream);
Place draft_place(Draft *d, int period);
Place draft_on(Place place, int stream);
Place draft_everywhere(Place place);
// The op as a call of the place's thread on its GPU and stream. The fields each start with a comma.
void draft_op(Draft *d, Place place, const char *op, const char *fields, ...);
// The same with no GPU and no stream.
void draft_host_op(Draft *d, Place place, const char *op, const char *fields, ...);

// draft_work.c: what touches memory.
void draft_buffers(Draft *d, const Baton *baton);
void draft_work(Draft *d, const Baton *baton);
void draft_nccl(Draft *d, const Baton *baton);
void draft_fork(Draft *d, const Baton *baton);
void draft_reallocate(Draft *d, Baton *baton);
void draft_graph(Draft *d, Baton *baton);

// draft_move.c: synchronisation.
void draft_move(Draft *d, Baton *baton, Place to);
void draft_contest(Draft *d, Baton *baton);
void draft_stray_sync(Draft *d, const Baton *baton);

// draft_fault.c: a capture fault, a mismatch or a deadlock, or a near miss of one.
void draft_fault(Draft *d);
