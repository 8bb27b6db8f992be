// The command line of `skew hw`, which both `skew` and the backend read.
#pragma once

#include "tools/cli/cli.h"

typedef struct {
    Options options;
    SkewRunOptions run; // its `gpus` and `delays`
    uint32_t runs, devices;
    uint32_t scale, stretch; // 0 where they are not given
    double timeout_s;
    gboolean force;
} HwOptions;

bool hw_parse(int argc, char **argv, HwOptions *given, GError **error);
void hw_options_clear(HwOptions *given);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(HwOptions, hw_options_clear)
