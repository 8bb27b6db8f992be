// Where in the user's program an instruction comes from. Older modules say so in each instruction's metadata; newer
// ones name a frame in the tables at their top.
#pragma once

#include <glib.h>
#include <stdbool.h>

typedef struct Frames Frames;

Frames *frames_new(void);
void frames_free(Frames *frames);

// Takes a line from outside the computations. False unless it is the title or a numbered row of some table.
bool frames_read_line(Frames *frames, const char *line);

// Appends "file:line in function" strings, innermost first, for the value of a `metadata` attribute, which may be NULL.
void frames_locate(const Frames *frames, const char *metadata, GPtrArray *locations);
