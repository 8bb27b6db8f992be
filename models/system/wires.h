// The `links` of a system file.
#pragma once

#include "models/system/board.h"
#include "sim/base/json.h"

// Adds to `wires` (Wire) those of one link, such as {"from":"gpu0-7","to":"switch0-3","share":0.5}.
bool wires_read(const cJSON *link, GArray *wires, GError **error);
cJSON *wires_json(const GArray *wires);
