// Names the function that a line of Python is in, for the traces whose locations name none.
#pragma once

#include <stdint.h>

// Such as "Net.forward". NULL at the top level, or if the file is no Python that can be read.
char *python_function_at(const char *path, uint32_t line);
