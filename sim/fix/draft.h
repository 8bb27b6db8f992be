// The original with lines added and taken out.
#pragma once

#include "sim/fix/conflict.h"
#include "sim/fix/original.h"
#include "sim/trace/emitter.h"

enum { MOST_INSERTS = 10 };

// An added line. Its event or flag is named after its patch.
typedef struct {
    OpKind kind;
    uint32_t gap;         // it goes before this line of the original
    bool waits;           // it is on the waiting side, which in one gap comes after the other
    bool primes;          // it stands before a loop, for the wait of the first iteration
    const RankSet *ranks; // or NULL for all
    Name thread;
    Name stream; // NAME_NONE for a new stream, named after the patch
    Name buffer;
    Peer gpu, peer;
    const Op *beside; // the op that it follows or guards
} Insert;

// One edge.
typedef struct {
    Conflict cause; // without its ranks
    Insert inserts[MOST_INSERTS];
    uint32_t count;
    uint32_t replaces; // the line of a heavier wait that it stands in for, or 0
    bool off;
} Patch;

typedef struct {
    const Original *original;
    GArray *patches; // Patch
    bool *removed;   // by line
} Draft;

Draft *draft_new(const Original *original);
Draft *draft_copy(const Draft *draft);
void draft_free(Draft *draft);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Draft, draft_free)

static inline Patch *draft_patch(const Draft *draft, uint32_t index) {
    return &g_array_index(draft->patches, Patch, index);
}

// The draft as a trace file.
GString *draft_render(const Draft *draft);
// The draft as a program, which the caller may add to before it finishes it. This appends to `origins`, unless that is
// NULL, the original line of each line from line 0, which is 0 for an added one.
Emitter *draft_emit(const Draft *draft, GArray *origins);

// The name of a patch's event, flag or stream.
char *draft_name(const Draft *draft, uint32_t patch);
// An added line, without its newline.
char *draft_line(const Draft *draft, uint32_t patch, const Insert *insert);

bool insert_has_stream(const Insert *insert);
bool insert_blocks_host(const Insert *insert);
