// Events.
#pragma once

#include "streams.h"

// This thread's next wait names the rank that records.
void event_declare_from(int rank);
