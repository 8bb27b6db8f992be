// What each rank does, apart from whom it does it with. Ranks that make the calls of the same lines share a script.
//
// Wherever an op names another rank, a GPU or a communicator, the script has a port. Two scripts have the same colour
// if their ops and loops are equal but for what their ports lead to, on whichever lines they stand.
#pragma once

#include "sim/trace/plan.h"

typedef enum {
    PORT_COMM,
    PORT_MESSAGE,
    PORT_NOTIFY,
    PORT_SIGNAL,
    PORT_ROOT,      // of a broadcast or a reduce
    PORT_NEIGHBOUR, // a rank whose buffers, events or flags it uses
    PORT_GPU,       // that the op acts on
} PortKind;

typedef struct {
    PortKind kind;
    bool receives; // of a message, a notify or a signal: it is the end that waits
    uint32_t name; // a communicator, as the op has it, or a flag
    Peer peer;
} Port;

typedef struct {
    uint64_t colour;
    GArray *ports;    // Port, by first use
    IdMap numbers;    // of those, plus 1
    uint32_t next_op; // after the latest that it has
} Script;

typedef struct {
    Script *all;
    uint32_t count;
    uint32_t *of_rank;
} Scripts;

void scripts_init(Scripts *scripts, const Plan *plan);
void scripts_clear(Scripts *scripts);

// Whether the op has a port of its communicator; whether it has one to a single partner, and if so which.
bool op_has_comm_port(const Op *op);
bool op_pair_port(const Op *op, Port *port);

// The index of a port that the script has.
uint32_t script_port(const Script *script, Port port);
