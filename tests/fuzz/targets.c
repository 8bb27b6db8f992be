// The table of the fuzz targets.
#include "tests/fuzz/fuzz.h"

#define TRACES "{traces,tests/data/cases/*}/*.jsonl"

static const FuzzTarget TARGETS[] = {
    {"trace", fuzz_trace, TRACES, NULL, 2000},
    {"run", fuzz_run, "{tests/fuzz/seeds/trace,tests/data/cases/*}/*.jsonl", NULL, 200},
    {"profile", fuzz_profile, NULL, NULL, 300},
    {"xla", fuzz_xla, NULL, fuzz_seed_xla, 200},
    {"chakra", fuzz_chakra, NULL, fuzz_seed_chakra, 400},
    {"workload", fuzz_workload, NULL, NULL, 100},
    {"witness", fuzz_witness, NULL, NULL, 100},
    {"measurement", fuzz_measurement, NULL, NULL, 100},
    {"suppressions", fuzz_suppressions, NULL, NULL, 500},
    {"curves", fuzz_curves, "tests/{data/nccl,fuzz/seeds/measurement}/*", NULL, 100},
    {"topology", fuzz_topology, "tests/data/topology/*", NULL, 100},
    {"system", fuzz_system, "configs/*.json", NULL, 100},
    {"settings", fuzz_settings, NULL, fuzz_seed_settings, 250},
    {"axes", fuzz_axes, NULL, NULL, 100},
    {"point", fuzz_point, NULL, NULL, 20},
    {"image", fuzz_image, NULL, fuzz_seed_images, 1000},
    {"annotations", fuzz_annotations, NULL, NULL, 1000},
    {"logs", fuzz_logs, NULL, NULL, 500},
};

const FuzzTarget *fuzz_target(size_t index) {
    return index < G_N_ELEMENTS(TARGETS) ? &TARGETS[index] : NULL;
}
