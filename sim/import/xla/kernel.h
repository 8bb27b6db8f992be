// Lowers the work that involves no other GPU: kernels, library calls, and copies within the GPU or to its host.
#pragma once

#include "sim/import/xla/launch.h"

// Whether it is a custom call that only reserves or marks memory.
bool kernel_is_idle(const HloInstruction *instruction);

void kernel_lower(const Lowering *lowering, const Launch *launch);

// A kernel that takes no time and makes all the launch's accesses, for work whose time another op accounts for.
void kernel_lower_accesses(const Lowering *lowering, const Launch *launch);

// The host fetches the launch's inputs and supplies its outputs, and waits for each copy.
void kernel_lower_host_transfer(const Lowering *lowering, const Launch *launch);
