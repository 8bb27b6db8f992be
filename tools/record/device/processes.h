// Order between the hosts of processes. It is followed from when any process of the recording first shares memory or an
// event, since until then it cannot matter. What a thread follows passes through files beside the logs.
#pragma once

#include "session.h"

void processes_begin_sharing(void);
// It needs no lock.
bool processes_share(void);

// A follow comes after every publish of its key so far, by any process.
void processes_publish(const char *key);
void processes_follow(const char *key);
// This process ends, and its parent has waited for it.
void processes_note_exit(void);
void processes_follow_exit(int process_id);

// A channel is one direction of a pipe or a socket. Whoever reads a byte follows the thread that wrote it, up to that
// write. A write is noted before it is made, and what it then leaves unwritten afterwards.
void channel_note_write(const char *name, size_t bytes);
void channel_note_unwritten(const char *name, size_t bytes);
void channel_note_read(const char *name, size_t bytes);
