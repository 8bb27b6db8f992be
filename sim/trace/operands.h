// The fields of an op that say what it does: its names, amounts, regions and recorded times. Who makes the call is the
// builder's to read.
#pragma once

#include "sim/trace/fields.h"

// `op` has its kind. Its regions are added to the program.
void operands_read(const Fields *fields, Op *op);
// For the op that is about to be added to the program.
void operands_read_pace(const Fields *fields);
