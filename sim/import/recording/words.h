// The words that a recording's streams and kernels write and wait for.
#pragma once

#include "sim/import/recording/recording.h"

typedef struct {
    uint64_t buffer, offset;
    GArray *waiters;     // GPUs
    bool written;        // with a value that the log has
    bool copied;         // a copy or a memset sets it as a flag
    bool written_else;   // the host, or work that is no flag's, may write it
    char *narrow_setter; // a kernel whose fence holds only for its own GPU, or NULL
    int narrow_gpu;
} LoggedWord;

GHashTable *words_new(void);
// For a `write_value` or a `wait_value`.
void words_note(Recording *recording, const cJSON *line);
// That of such a line, or the one that a region begins with; or NULL.
const LoggedWord *word_at(const Recording *recording, const cJSON *place);
// Whether it is known what a wait for the word can see.
bool word_is_followed(const LoggedWord *word);

// Notes the gaps, once all logs have been read. It reads them again if a word that is waited for is never set.
bool words_judge(Recording *recording, GError **error);
