// A folded program: one rank of each class of alike ranks makes its calls, under its own number, and the others make
// none. Each class of connections becomes one connection among the ranks that are kept. So a communicator may have one
// member, and in a ring a rank sends to itself. If the folded program finishes, the whole one does, with every rank in
// step with the one that stands for it.
#pragma once

#include "sim/trace/symmetry.h"

// What an op of the folded program stands for.
typedef struct {
    uint32_t op;         // in the whole program
    uint32_t connection; // of an op with partners: the vertex of the one that its rank has there
} FoldedOp;

typedef struct Fold {
    Symmetry *symmetry;
    bool owns_symmetry;
    Program *program;
    Plan *plan;
    GArray *ops; // FoldedOp, by op

    uint32_t class_count, rank_classes; // those of ranks come first
    uint32_t *classes;                  // by vertex
    uint32_t *sizes;                    // by class: how many vertices it has
    uint32_t *kept;                     // by class of ranks: the one that stands for it

    // Two neighbours share a connection only where they do in the whole program. Then the fold orders no two accesses
    // that the whole program leaves unordered, provided that a message to oneself orders nothing, and that no order
    // comes back through ranks that are not neighbours.
    bool keeps_order;
} Fold;

// Whether the plan is large enough to gain by folding.
bool fold_may_pay(const Plan *plan);

// These return NULL unless they can leave out half of the ranks, or more.
Fold *fold_new(const Plan *plan);
// With `colours`, by vertex, which refine those of the symmetry and cannot be refined further. `fold` must outlive it.
Fold *fold_refined(const Fold *fold, const uint64_t *colours);
void fold_free(Fold *fold);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Fold, fold_free)

static inline uint32_t fold_kept_for(const Fold *fold, uint32_t rank) {
    return fold->kept[fold->classes[rank]];
}

static inline const FoldedOp *fold_op(const Fold *fold, const Op *op) {
    return &g_array_index(fold->ops, FoldedOp, op - program_op(fold->program, 0));
}

// The op of the whole program.
static inline const Op *fold_whole_op(const Fold *fold, const Op *op) {
    return program_op(fold->symmetry->plan->program, fold_op(fold, op)->op);
}

// An NCCL op of a folded program has, as its `object`, the class of its connection, which is never 0. Messages pair up
// by that, since those of several classes may run between the same two ranks. For other ops this gives 0.
static inline uint32_t op_folded_class(const Op *op) {
    return op_is_nccl(op->kind) ? op->object : 0;
}
