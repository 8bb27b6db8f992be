// For each lock, or other key, how many calls of each trace thread happen before its latest release. An allocator may
// take locks, so these need no lock and never call malloc. There is no limit to the keys.
#pragma once

#include "support.h"

// Raises the key's clock to the first `count` of `calls`.
void key_clock_give(const void *key, const uint32_t *calls, uint32_t count);
// Raises `calls` to the key's clock. Returns false if it has none.
bool key_clock_take(const void *key, uint32_t *calls);
// For a child of fork.
void key_clocks_forget(void);
