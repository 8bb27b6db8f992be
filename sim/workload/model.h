// The shape of a decoder-only transformer, from configs/models or a Hugging Face config.json, and then the `work.*`
// keys.
#pragma once

#include "sim/workload/settings.h"

typedef struct {
    char name[80]; // safe to print
    uint32_t layers, hidden, heads, kv_heads, head_size, ffn, vocab;
    uint32_t context;        // the longest sequence that it is made for
    uint32_t experts, top_k; // both 1 in a dense model
    bool gated;              // Llama's MLP of three matrices and its rotary positions, and not GPT's two matrices
    bool tied;               // the head's matrix is the embedding's
} Model;

// `otherwise` is the model without `work.model`. What was taken for granted goes to `warnings`.
bool model_open(Model *model, Settings *settings, const char *otherwise, GPtrArray *warnings, GError **error);
// The name of a built-in model, or NULL past the last.
const char *model_builtin(size_t index);

double model_parameters(const Model *model);
// Of the forward pass, for one token that attends to `context` tokens.
double model_flops(const Model *model, double context);
// `work.seq`, which by default is the model's context, up to 8,192.
uint32_t model_sequence(const Model *model, Settings *settings);

// The largest tensor-parallel degree that divides `wanted` and that the heads allow.
uint32_t model_best_tp(const Model *model, uint32_t wanted);
bool model_check_tp(const Model *model, uint32_t tp, GError **error);
