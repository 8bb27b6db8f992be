// What all that skew writes must be, whatever names its input held. This is written apart from the code that makes it
// so.
#pragma once

#include "sim/skew.h"

// Requires UTF-8 with no control character but the line break, and none that turns or hides text. JSON must also parse,
// and may have tabs. No cell of CSV may be a formula, and its rows must be equally long.
void assert_harmless(const char *text, SkewFormat format);
