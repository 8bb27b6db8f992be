// Races in libraries that harm nothing. A check accepts them by itself, and shows them as accepted.
#pragma once

#include "sim/order/findings.h"

// Why the finding is harmless, or NULL if it is not known to be.
const char *known_race_reason(const Program *program, const Finding *finding);
