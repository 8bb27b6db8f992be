// Under `skew record` the trace's own ops are declared, with their names. The jobs that stand beside them are declared
// to touch nothing.
#include "tools/hw/run/run_state.h"
#include "tools/record/skew_record.h"

void declare_thread(const RunState *run_state, uint32_t thread) {
    const Plan *plan = run_state->script->plan;
    PlannedThread planned = g_array_index(plan->threads, PlannedThread, thread);
    skew_record_thread((int)planned.rank, program_text(plan->program, planned.name));
}

void declare_buffer(const RunState *run_state, uint32_t index) {
    const Allocation *allocation = ALLOCATION(run_state->script, index);
    skew_record_buffer(
        run_state->addresses[index], allocation_real_bytes(allocation),
        allocation->scratch ? "scratch" : program_text(run_state->script->plan->program, allocation->alloc.op->object));
}

static const char *text_or_null(const Program *program, Name name) {
    return name ? program_text(program, name) : NULL;
}

static void add_accesses(const RunState *run_state, const OpInstance *instance, const Job *job, GArray *accesses) {
    const SkewAccessKind kinds[] = {[TOUCH_READ] = SKEW_READ,
                                    [TOUCH_WRITE] = SKEW_WRITE,
                                    [TOUCH_ATOMIC] = SKEW_ATOMIC,
                                    [TOUCH_EARLY_READ] = job->is_dependent ? SKEW_EARLY_READ : SKEW_READ};
    for (uint32_t i = 0; i < instance->touch_count; i++) {
        const Touch *touch = TOUCH(run_state->script, instance->first_touch + i);
        PitchedMemory area = run_state_area(run_state, touch);
        if (area.address)
            g_array_append_vals(accesses,
                                &(SkewAccess){kinds[touch->mode], area.address, area.row, area.rows, area.pitch}, 1);
    }
}

// A ring's call has the last of its op instances, which share their jobs.
static void declare_job(const RunState *run_state, const ScriptCall *call) {
    const Script *script = run_state->script;
    const Program *program = script->plan->program;
    const Job *job = JOB(script, call->object);
    const OpInstance *last = INSTANCE(script, call->instance);
    if (job->kind != JOB_WORK && job->kind != JOB_RING) {
        if (call->kind == CALL_JOB)
            skew_record_kernel(&(SkewWork){.name = "skew_hw_mark", .us = 1});
        return;
    }
    g_autoptr(GArray) accesses = g_array_new(false, false, sizeof(SkewAccess));
    for (uint32_t i = call->instance + 1; i-- && INSTANCE(script, i)->first_job == last->first_job;)
        add_accesses(run_state, INSTANCE(script, i), job, accesses);
    uint64_t hold_ns = job->turn_count ? g_array_index(script->turns, Turn, job->first_turn).hold_ns : 0;
    SkewWork work = {text_or_null(program, last->site.op->name),
                     (const SkewAccess *)accesses->data,
                     accesses->len,
                     (double)hold_ns / 1e3,
                     text_or_null(program, last->site.op->at),
                     .sms = call->variant ? job->blocks : 0};
    (call->kind == CALL_JOB ? skew_record_kernel : skew_record_host)(&work);
}

static void declare_barrier(const Plan *plan, uint32_t comm) {
    uint32_t count = plan_comm_size(plan, comm);
    g_autofree int *ranks = g_new(int, count);
    for (uint32_t place = 0; place < count; place++)
        ranks[place] = (int)plan_comm_gpu(plan, comm, place);
    skew_record_barrier(program_text(plan->program, program_comm(plan->program, comm)->name), ranks, count);
}

static void declare_call(const RunState *run_state, const ScriptCall *call) {
    const Plan *plan = run_state->script->plan;
    const Site *site = &INSTANCE(run_state->script, call->instance)->site;
    const Op *op = site->op;
    if (call->kind == CALL_JOB || call->kind == CALL_HOST_JOB) {
        declare_job(run_state, call);
        return;
    }
    if (!call->own)
        return;
    int peer = (int)plan_resolve(plan, op->peer, site->rank);
    if (op->kind == OP_BARRIER && call->kind == CALL_POST)
        declare_barrier(plan, op->comm);
    else if (op->kind == OP_NOTIFY || op->kind == OP_AWAIT)
        (op->kind == OP_NOTIFY ? skew_record_notify : skew_record_await)(program_text(plan->program, op->object), peer);
    else if (op->has_from)
        skew_record_from(peer);
    else if (call->kind == CALL_COPY || call->kind == CALL_MEMSET || call->kind == CALL_NCCL)
        skew_record_label(text_or_null(plan->program, op->name), text_or_null(plan->program, op->at),
                          text_or_null(plan->program, op->detail));
}

// The op instance of the thread's next call, or NO_INDEX if it has none that it can make now.
static uint32_t next_instance(const RunState *run_state, uint32_t thread) {
    const GArray *calls = run_state->script->calls->pdata[thread];
    uint32_t made = __atomic_load_n(&run_state->counters[thread], __ATOMIC_ACQUIRE);
    if (made == calls->len)
        return NO_INDEX;
    const ScriptCall *call = &g_array_index(calls, ScriptCall, made);
    bool waits =
        call->kind == CALL_AWAIT && __atomic_load_n(&run_state->counters[call->object], __ATOMIC_ACQUIRE) < call->value;
    return waits ? NO_INDEX : call->instance;
}

void declare_in_turn(const RunState *run_state, uint32_t thread, const ScriptCall *call) {
    uint32_t threads = run_state->script->plan->threads->len;
    for (uint32_t other = 0; thread < threads && other < threads;) {
        bool is_behind = next_instance(run_state, other) < call->instance;
        if (is_behind)
            g_usleep(1);
        other = is_behind ? 0 : other + 1;
    }
    declare_call(run_state, call);
}
