// The body of the backend's one kernel: it stamps what an op writes, and notes any stamp that it should not have read.
//
// An op makes each access twice, at its start and at its end, so that it meets whatever overlaps it in time. A probe
// belongs to the same thread in all of an op's accesses, so an op never races with itself.
#pragma once

#include "tools/hw/stamps/ring.h"

typedef enum {
    ACTION_LOOK,      // at whether the buffer is alive, and no more
    ACTION_CHECK,     // that a read sees what it should
    ACTION_BEGIN,     // a write
    ACTION_END,       // it
    ACTION_BEGIN_ADD, // an atomic
    ACTION_UNDO_ADD,
    ACTION_ADD,
    ACTION_MASK,
} StampAction;

// The run that holds probe `at`.
SHARED StampRun run_at(const Tables *tables, ExpectedRead expected_read, uint64_t at) {
    uint32_t low = expected_read.first_run, high = low + expected_read.run_count - 1;
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (tables->runs[middle].end <= at)
            low = middle + 1;
        else
            high = middle;
    }
    return tables->runs[low];
}

SHARED void change(const JobThread *hand, volatile uint32_t *word, StampAction action) {
    Stamp writing = stamp_of(hand->turn.execution, STAMP_WRITING), done = stamp_of(hand->turn.execution, STAMP_DONE);
    if (action == ACTION_BEGIN) {
        *word = writing;
    } else if (action == ACTION_END) {
        Stamp seen = *word;
        *word = seen == writing || seen == done ? done : stamp_of(hand->turn.execution, STAMP_SPOILED);
    } else if (action == ACTION_MASK) {
        *word = *word ^ STAMP_MASK;
    } else {
        block_add(word, action == ACTION_ADD ? done : action == ACTION_BEGIN_ADD ? writing : 0 - writing);
    }
}

// Does the action to this thread's probes of the job's touch with this index.
SHARED void sweep(const JobThread *hand, uint32_t index, StampAction action) {
    const Tables *tables = hand->tables;
    Touch touch = tables->touches[hand->job->first + index];
    uint64_t hands = (uint64_t)hand->job->blocks * hand->threads, own = hand->block * hand->threads + hand->thread;
    uint64_t at = touch.begin + (own + hands - touch.begin % hands) % hands, state = 0;
    if (at >= touch.end || touch.hidden)
        return;
    volatile Fault *fault = &tables->faults[hand->turn.first_expected_read + index];
    ExpectedRead expected_read = tables->expected_reads[hand->turn.first_expected_read + index];
    uint64_t pitch = tables->stores[touch.buffer].pitch / sizeof(Stamp);
    volatile uint32_t *words = buffer_words(tables, touch.buffer, &state);
    if (!words)
        *(state == LIFE_DEAD ? &fault->dead : &fault->unborn) = 1;
    if (!words || action == ACTION_LOOK || (action == ACTION_CHECK && !expected_read.run_count))
        return;
    for (StampRun run = {0, 0, 0}; at < touch.end; at += hands) {
        if (touch.stride && (at - touch.begin) % touch.stride >= touch.row)
            continue;
        if (action != ACTION_CHECK) {
            change(hand, &words[at * pitch], action);
            continue;
        }
        Stamp seen = words[at * pitch];
        if (at >= run.end)
            run = run_at(tables, expected_read, at);
        if (run.known && seen != run.stamp && seen != stamp_of(hand->turn.execution, STAMP_WRITING)) {
            fault->stamps = (uint64_t)seen << 32 | run.stamp;
            return;
        }
    }
}

SHARED void sweep_all(const JobThread *hand, TouchMode mode, StampAction action) {
    for (uint32_t i = 0; i < hand->job->count; i++)
        if (hand->tables->touches[hand->job->first + i].mode == mode)
            sweep(hand, i, action);
}

SHARED void work_begin(const JobThread *hand) {
    sweep_all(hand, TOUCH_READ, ACTION_CHECK);
    sweep_all(hand, TOUCH_WRITE, ACTION_BEGIN);
    sweep_all(hand, TOUCH_ATOMIC, ACTION_BEGIN_ADD);
}

SHARED void work_end(const JobThread *hand) {
    sweep_all(hand, TOUCH_ATOMIC, ACTION_UNDO_ADD);
    sweep_all(hand, TOUCH_EARLY_READ, ACTION_CHECK);
    sweep_all(hand, TOUCH_READ, ACTION_CHECK);
    sweep_all(hand, TOUCH_WRITE, ACTION_END);
    sweep_all(hand, TOUCH_ATOMIC, ACTION_ADD);
}

// The second pass takes about as long as the first, so it begins that much before the end.
SHARED void work(const JobThread *hand, uint64_t start) {
    uint64_t length = hand->turn.hold_ns + hand->turn.after_ns * hand->tables->stretch;
    work_begin(hand);
    block_hold_until(hand, start + length - (block_now() - start));
    work_end(hand);
}

// A real call cannot be made to last longer. So for a delay of its end, what it wrote is unreadable for that long,
// and what it read must stay as it was.
SHARED void follow_call(const JobThread *hand, uint64_t start) {
    if (hand->turn.after_ns) {
        sweep_all(hand, TOUCH_WRITE, ACTION_MASK);
        block_hold_until(hand, start + hand->turn.after_ns * hand->tables->stretch);
    }
    sweep_all(hand, TOUCH_WRITE, hand->turn.after_ns ? ACTION_MASK : ACTION_LOOK);
    for (uint32_t i = 0; i < hand->job->count; i++) {
        const Touch *touch = &hand->tables->touches[hand->job->first + i];
        if (touch->mode == TOUCH_READ)
            sweep(hand, i, touch->in_place ? ACTION_LOOK : ACTION_CHECK);
    }
}

// Its one touch is the whole buffer, which others cannot reach yet.
SHARED void give_birth(const JobThread *hand) {
    Touch whole = hand->tables->touches[hand->job->first];
    volatile uint32_t *words = (volatile uint32_t *)hand->tables->lives[whole.buffer].address;
    uint64_t pitch = hand->tables->stores[whole.buffer].pitch / sizeof(Stamp);
    for (uint64_t at = hand->block * hand->threads + hand->thread; at < whole.end;
         at += (uint64_t)hand->job->blocks * hand->threads)
        words[at * pitch] = stamp_of(whole.buffer, STAMP_FIRST);
    block_fence();
}

// For the last block to leave.
SHARED void publish(const JobThread *hand) {
    const Tables *tables = hand->tables;
    JobKind kind = (JobKind)hand->job->kind;
    if (kind != JOB_BIRTH && kind != JOB_DEATH && kind != JOB_RELEASE)
        return;
    block_fence();
    if (kind == JOB_RELEASE) {
        tables->words[hand->turn.word] = 1;
        return;
    }
    volatile AllocationState *life = &tables->lives[tables->touches[hand->job->first].buffer];
    if (life->state != LIFE_DEAD)
        life->state = kind == JOB_BIRTH ? LIFE_ALIVE : LIFE_DEAD;
}

SHARED void execution(const JobThread *hand, uint64_t start) {
    JobKind kind = (JobKind)hand->job->kind;
    if (kind == JOB_WORK) {
        work(hand, start);
    } else if (kind == JOB_BEFORE) {
        sweep_all(hand, TOUCH_READ, ACTION_CHECK);
        sweep_all(hand, TOUCH_WRITE, ACTION_LOOK);
    } else if (kind == JOB_AFTER) {
        follow_call(hand, start);
    } else if (kind == JOB_BIRTH) {
        give_birth(hand);
    } else if (kind == JOB_RING) {
        ring_run(hand);
    } else if (kind == JOB_AWAIT && hand->turn.word != NO_INDEX && !hand->thread) {
        while (!hand->tables->words[hand->turn.word])
            block_relax(POLL_NS);
        block_fence();
    }
}

// One thread's part in one turn of a job. A graph's launches never overlap, so neither do a job's turns.
SHARED void job_run(const Tables *tables, const Job *job, uint32_t block, uint32_t thread, uint32_t threads) {
    uint64_t start = block_now();
    volatile JobProgress *tally = &tables->tallies[job->number];
    uint32_t turn = job->first_turn + (job->turn_count > 1 ? tally->turns_done : 0);
    JobThread hand = {tables, job, tables->turns[turn], block, thread, threads};
    if (hand.turn.before_ns) {
        block_hold_until(&hand, start + hand.turn.before_ns * tables->stretch);
        start = block_now();
    }
    if (job->kind == JOB_WORK) {
        block_admit_next();
        sweep_all(&hand, TOUCH_EARLY_READ, ACTION_CHECK);
        if (job->is_dependent) {
            block_await_previous();
            start = block_now();
        }
    }
    if (!block && !thread)
        tables->times[turn].start = start;
    execution(&hand, start);
    block_sync();
    if (thread ||
        (job->blocks > 1 && block_count(&tables->tallies[job->number].blocks_done) % job->blocks != job->blocks - 1))
        return;
    publish(&hand);
    tally->turns_done = turn - job->first_turn + 1;
    tables->times[turn].end = block_now();
}
