// The calls of a virtual world's classes as lines of one trace: each class once, on families of communicators.
#pragma once

#include "sim/import/recording/classes.h"

// The header has been emitted.
bool classes_write(const WorldClasses *classes, uint32_t size, Emitter *emitter, GError **error);
