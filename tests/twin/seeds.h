// What the tests over many seeds share.
//
// SKEW_TEST_SCALE multiplies every test's number of seeds, and SKEW_TEST_SEED is the seed to begin with. Under
// ASan, where each costs several times as much, a test takes a third of its usual number.
#pragma once

#include "sim/skew.h"

uint64_t seeds_first(void);
uint64_t seeds_count(uint64_t usual);

// These end the test program if the trace is refused.
SkewTrace *seeds_parse(uint64_t seed, const char *text);
SkewCheck *seeds_check(uint64_t seed, const char *text, const SkewTrace *trace, uint32_t gpus);

// Fails the test, and says why.
void seeds_complain(const char *format, ...) G_GNUC_PRINTF(1, 2);
// The same, with the seed and the trace.
void seeds_fail(uint64_t seed, const char *text, const char *reason);

// Whether a test that usually takes this many seeds goes on to this one.
bool seeds_remain(uint64_t seed, uint64_t usual_count);
