// The accesses of one launch, from the kernel's Code.
#pragma once

#include "tools/record/kernel/machine.h"

// No offset or size is larger.
#define FLOW_LIMIT ((int64_t)1 << 52)

// Appends to `accesses`, an array of KernelAccess, those of the instructions from `begin` up to `end`. Returns NULL, or
// why they may not be all.
const char *flow_accesses(const Code *code, const KernelLaunch *launch, uint32_t begin, uint32_t end, GArray *accesses);

// What all threads of a launch may hold in each register, and which instructions they may come to.
typedef struct {
    Machine machine;
    bool *reached;
} Survey;

Survey flow_survey(const Code *code, const KernelLaunch *launch);
void survey_clear(Survey *survey);
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(Survey, survey_clear)

Value survey_value(const Survey *survey, uint32_t in);
// The rest are about the instruction at `index`.
Value survey_guard(const Survey *survey, uint32_t index);
bool survey_may_run(const Survey *survey, uint32_t index);
bool survey_does(const Survey *survey, uint32_t index, Operation operation);
// Whether it may run, and reach global memory through a pointer that is followed.
bool survey_is_global(const Survey *survey, uint32_t index);
// Whether all threads access the same integer with it.
bool survey_is_one_word(const Survey *survey, uint32_t index);

// Appends a possible write of all that each word of the parameters may point to.
void flow_candidates(const KernelLaunch *launch, GArray *accesses);
