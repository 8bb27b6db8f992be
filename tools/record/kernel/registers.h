// Rewrites code so that the ranges of its registers are tighter.
//
// For all threads at once a register holds all that it ever may. A compiler that counts a loop in the register of
// threadIdx.x would so make an earlier `threadIdx.x == 0` look undecided, and the loop's counter would have no bound.
#pragma once

#include "tools/record/kernel/code.h"

void code_tighten_registers(Code *code);
