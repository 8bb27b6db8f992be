// Lists of values with ranges in them, such as "1,8..64" or "100Gbit..400Gbit:100".
#pragma once

#include "sim/base/error.h"

enum { MOST_POINTS = 1000000 };

// The values (char *), in the order given and each once. Messages call the list `what`.
GPtrArray *range_expand(const char *what, const char *list, GError **error);
