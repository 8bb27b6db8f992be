// The forward and backward passes of a network's blocks, as kernels and collectives. When one returns, the kernels'
// stream follows all of its work.
#pragma once

#include "sim/workload/network.h"

// Where the parameters of some blocks lie. A kernel touches the whole part, and is timed by its own matrix.
typedef struct {
    BufferPart weights[POOL_COUNT], gradients[POOL_COUNT];
} Parameters;

typedef enum { FORWARD, BACKWARD, DIRECTIONS } PassDirection;

// Plays `count` blocks of one kind.
void pass_write(Writer *writer, const Network *network, PassDirection direction, BlockKind kind, uint32_t count,
                const Parameters *parameters);

// The bytes of Adam's state for each parameter: two moments and, unless the weights are that wide, a copy in fp32.
double optimizer_bytes(const Network *network);
// Adds the gradients' squares to `norm`.
void optimizer_measure(Writer *writer, BufferPart gradients, BufferPart norm);
// One step of Adam, which clips the gradients by `norm`.
void optimizer_update(Writer *writer, BufferPart gradients, BufferPart norm, BufferPart state, BufferPart weights);
