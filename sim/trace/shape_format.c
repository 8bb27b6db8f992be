// The fields of a kernel's `shape`.
#include "sim/trace/format_rows.h"

static const char *const SHAPE_NAMES[SHAPE_KIND_COUNT] = {"", "matmul", "attention"};
static const char *const LAYOUT_NAMES[LAYOUT_COUNT] = {"nt", "nn", "tn", "tt"};
static const char *const BACKEND_NAMES[BACKEND_COUNT] = {"", "cudnn", "flash", "efficient"};

enum {
    F_KIND,
    F_BATCH,
    F_M,
    F_N,
    F_K,
    F_LAYOUT,
    F_HEADS,
    F_KV_HEADS,
    F_QUERIES,
    F_KEYS,
    F_HEAD,
    F_CAUSAL,
    F_BACKWARD,
    F_BACKEND
};

#define RECORD KernelShape
#define DIMENSION(member, least) NUMBER(member, WHOLE(least, UINT64_C(1) << 40))
static const FieldFormat SHAPE_FIELDS[] = {
    [F_KIND] = {"kind", CHOICE(kind, SHAPE_NAMES)},
    [F_BATCH] = {"batch", DIMENSION(batch, 1)},
    [F_M] = {"m", DIMENSION(m, 0)},
    [F_N] = {"n", DIMENSION(n, 0)},
    [F_K] = {"k", DIMENSION(k, 0)},
    [F_LAYOUT] = {"layout", CHOICE(layout, LAYOUT_NAMES)},
    [F_HEADS] = {"heads", DIMENSION(heads, 1)},
    [F_KV_HEADS] = {"kv_heads", DIMENSION(kv_heads, 1)},
    [F_QUERIES] = {"queries", DIMENSION(queries, 0)},
    [F_KEYS] = {"keys", DIMENSION(keys, 0)},
    [F_HEAD] = {"head", DIMENSION(head, 1)},
    [F_CAUSAL] = {"causal", PLAIN(causal, FLAG)},
    [F_BACKWARD] = {"backward", PLAIN(backward, FLAG)},
    [F_BACKEND] = {"backend", CHOICE(backend, BACKEND_NAMES)},
};
#undef RECORD

static const Grammar SHAPE_KINDS[SHAPE_KIND_COUNT] = {
    [SHAPE_MATMUL] = {FIELD(M) | FIELD(N) | FIELD(K), FIELD(LAYOUT)},
    [SHAPE_ATTENTION] = {FIELD(HEADS) | FIELD(QUERIES) | FIELD(KEYS) | FIELD(HEAD),
                         FIELD(KV_HEADS) | FIELD(CAUSAL) | FIELD(BACKWARD) | FIELD(BACKEND)},
};

const ObjectFormat SHAPE_FORMAT = {"`shape`",
                                   "{\"kind\":\"matmul\",\"m\":64,\"n\":64,\"k\":64}",
                                   SHAPE_FIELDS,
                                   G_N_ELEMENTS(SHAPE_FIELDS),
                                   {FIELD(KIND), FIELD(BATCH)},
                                   SHAPE_KINDS};
