// What the public SkewTrace is.
#pragma once

#include "sim/skew.h"
#include "sim/trace/program.h"

struct SkewTrace {
    Program *program;
};
