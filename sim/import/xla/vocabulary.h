// The words of HLO that the reader knows. Any other is refused or reported by name, and never taken for a known one.
#pragma once

#include <stdbool.h>

// The asynchronous forms, such as `all-to-all-start`, count as their opcode.
bool vocabulary_has_opcode(const char *opcode);
bool vocabulary_has_attribute(const char *key);
// An element type, such as bf16 or f8e4m3fn.
bool vocabulary_has_type(const char *type);
