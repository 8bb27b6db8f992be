#include "tests/hw/rig.h"

Rig rig_new(const SkewTrace *trace, uint32_t devices, const SkewDelays *witness) {
    Rig rig = {skew_check(trace, 0, NULL), test_system(NULL, ""), .result = measurement_new()};
    g_assert_nonnull(rig.check);
    rig.result->ranks = rig.check->plan->ranks;
    rig.result->delays = witness ? witness_for_hardware(witness, rig.check, rig.result->notes) : NULL;
    Machine machine;
    rig.driver = driver_open(MIN(devices, rig.result->ranks), false, &machine, rig.result, NULL);
    rig.script = script_new(rig.check, &machine, &(ScriptOptions){rig.system, rig.result->delays, 1 << 20}, &rig.error);
    rig.run_state = rig.script ? run_state_new(rig.script, rig.driver) : NULL;
    return rig;
}

bool rig_run(Rig *rig, uint32_t stretch) {
    g_assert_no_error(rig->error);
    g_assert_true(series_run(rig->run_state, &(RunSeriesOptions){1, stretch, 20}, rig->result, NULL));
    if (rig->result->conclusion > ENDED_WRONG) {
        measurement_print(rig->result, stderr);
        g_assert_not_reached();
    }
    return rig->result->conclusion == ENDED_WRONG;
}

void rig_clear(Rig *rig) {
    g_clear_pointer(&rig->run_state, run_state_free);
    driver_close(rig->driver);
    script_free(rig->script);
    skew_measurement_free(rig->result);
    skew_system_free(rig->system);
    skew_check_free(rig->check);
    g_clear_error(&rig->error);
}
