// Records to and from JSON, by the tables of format.h. Messages have no place in them; the caller adds it.
#pragma once

#include "sim/base/json.h"
#include "sim/trace/format.h"

// Fills in a zeroed `record`, which borrows from `json` and from the blocks that this adds to `lists` for g_free.
// Members that start with `x_` are the user's own, and are skipped.
bool record_from_json(const ObjectFormat *format, const cJSON *json, void *record, GPtrArray *lists, GError **error);

// The same for one member of an object, whatever the record's kind. It skips a member that is no field.
bool record_read_member(const ObjectFormat *format, const cJSON *member, void *record, GPtrArray *lists,
                        GError **error);

// Refuses the numbers that record_from_json would.
bool record_check(const ObjectFormat *format, const void *record, GError **error);

cJSON *record_to_json(const ObjectFormat *format, const void *record);
