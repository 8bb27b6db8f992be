// A hash for tables of the names in an input. With g_str_hash, anyone can write names that all collide.
#pragma once

#include "sim/base/idmap.h"

#include <string.h>

// It is salted with an address, which differs from run to run. So no result may follow the order of such a table.
static inline guint name_hash(const void *name) {
    const char *at = name;
    size_t left = strlen(at);
    uint64_t salt = id_hash((uintptr_t)g_str_hash), hash = salt ^ left, word = 0;
    for (; left >= sizeof word; left -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        hash += id_hash(word ^ salt * (2 * left + 1)); // no word waits for the one before
    }
    for (word = 0; left--;)
        word = word << 8 | (unsigned char)at[left];
    return (guint)id_hash(hash ^ word);
}
