// A signal that ends the program first removes its temporary files, and then ends it as it would have. Forked children
// need nothing: they die with their parent.
#pragma once

#include <stdbool.h>

// Signals that are ignored, as under nohup, stay so. A closed pipe or a size limit becomes a failure of the write.
void signals_catch(void);

// Makes a temporary file or folder with `make`, and returns what that does: its path, or NULL. No signal comes between
// making and noting it. The path must last until it is forgotten. A folder may hold only files.
char *temporary_make(char *(*make)(void *context), void *context);
void temporary_remove(const char *path);
void temporary_forget(const char *path);
bool temporary_any(void);

// Removes the temporary files and the progress line, for an end that runs no clean-up. It allocates nothing.
void signals_tidy(void);
_Noreturn void signals_die_of(int number);
