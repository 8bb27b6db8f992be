// Extra delays: as a witness file has them, and bound to a program for a simulation.
#pragma once

#include "sim/base/json.h"
#include "sim/base/picos.h"
#include "sim/order/node.h"
#include "sim/skew.h"

enum { WITNESS_VERSION = 1 };

// In a delay, this stands for every rank, or every iteration.
#define EVERY UINT64_MAX

typedef struct {
    uint32_t line;
    uint64_t rank, iteration;
    uint32_t launch_line; // for an op of a graph: only in the launches of this line, unless it is 0
    uint64_t launch_iteration;
    Phase at;
    bool host_part; // of a copy: the host's reading of a pageable source, and not the stream's part
    double us;
    char *name;         // the op's, to tell when the trace has changed; may be NULL
    uint32_t file_line; // where the witness file has it
} Delay;

struct SkewDelays {
    char *file; // NULL if it was made in memory
    char *note, *system;
    uint32_t gpus; // 0 if it does not say
    GArray *delays;
};

SkewDelays *delays_new(void);
SkewDelays *delays_copy(const SkewDelays *delays);
// Adds a delay for exactly one op, or lengthens the one that is there.
void delays_add(SkewDelays *delays, const Program *program, const Site *site, Phase at, Picos time);
double delays_total_us(const SkewDelays *delays);
// From the text of a witness file.
SkewDelays *delays_parse(const char *text, const char *file, GError **error);
// As a witness file has it.
cJSON *delay_json(const Delay *delay);

typedef struct Delays Delays;

// Fails if a delay names no op of the plan. `delays` must outlive the result. `warnings` (char *) may be NULL.
Delays *delays_bind(const SkewDelays *delays, const Plan *plan, GPtrArray *warnings, GError **error);
void delays_free(Delays *delays);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Delays, delays_free)

// What they were bound from.
const SkewDelays *delays_given(const Delays *delays);
Picos delays_find(const Delays *delays, const Node *node, Phase phase);

// What `delays`, which may be NULL, add before this phase of a node.
static inline Picos delays_of(const Delays *delays, const Node *node, Phase phase) {
    return delays ? delays_find(delays, node, phase) : 0;
}
