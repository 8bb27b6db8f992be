// Takes over standard output, standard error and the signals, for a program's whole life. `stdout` and `stderr` then
// have no fileno.
//
// As the program exits, a failure to write standard output becomes an error. If a pipe's reader has gone, the program
// finishes the files that it is writing and ends quietly by SIGPIPE; with no files it ends at once.
#pragma once

#include <stdio.h>

void terminal_open(void);

// Hands standard output to one output of the command, after which `stdout` is standard error. NULL the second time.
FILE *terminal_take_output(void);
