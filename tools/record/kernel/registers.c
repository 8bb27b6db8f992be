#include "tools/record/kernel/registers.h"

typedef struct {
    uint32_t sets;
    uint32_t first, limit; // instructions after the first that sets it, and before the limit, see only that value
    uint32_t early;        // the register that they use instead, or 0
} Lifetime;

// For each instruction, the earliest that may run once it has been reached. The caller frees the array.
static uint32_t *find_earliest(const Code *code) {
    uint32_t count = code->instructions->len, *earliest = g_new(uint32_t, count + 1);
    earliest[count] = count;
    for (uint32_t i = count; i--;)
        earliest[i] =
            MIN(MIN(i, earliest[i + 1]), code_at(code, i)->operation == CODE_JUMP ? code_at(code, i)->target : i);
    for (uint32_t i = 0; i < count; i++)
        earliest[i] = earliest[earliest[i]];
    return earliest;
}

static Lifetime *find_lifetimes(Code *code) {
    g_autofree uint32_t *earliest = find_earliest(code);
    Lifetime *lifetimes = g_new0(Lifetime, code->registers);
    for (uint32_t i = 0; i < code->instructions->len; i++) {
        Lifetime *lifetime = &lifetimes[code_at(code, i)->result];
        if (lifetime == lifetimes)
            continue;
        if (++lifetime->sets == 1)
            lifetime->first = i;
        else if (lifetime->sets == 2 && (lifetime->limit = earliest[i]) > lifetime->first + 1)
            lifetime->early = code->registers++;
    }
    return lifetimes;
}

// Returns whether it had any such operand.
static bool rename_operand(Instruction *instruction, uint32_t old, uint32_t new) {
    uint32_t *operands[] = {&instruction->a, &instruction->b, &instruction->c, &instruction->guard,
                            &instruction->swapped};
    bool found = false;
    for (size_t i = 0; i < G_N_ELEMENTS(operands); i++) {
        found |= *operands[i] == old;
        *operands[i] = *operands[i] == old ? new : *operands[i];
    }
    return found;
}

// Puts after each instruction the one at its index in `extra`, where that has a result.
static void insert_extra(Code *code, const Instruction *extra) {
    g_autoptr(GArray) old = code->instructions;
    g_autofree uint32_t *moved_to = g_new(uint32_t, old->len + 1);
    code->instructions = g_array_sized_new(false, false, sizeof(Instruction), old->len);
    for (uint32_t i = 0; i < old->len; i++) {
        moved_to[i] = code->instructions->len;
        g_array_append_vals(code->instructions, &g_array_index(old, Instruction, i), 1);
        g_array_append_vals(code->instructions, &extra[i], extra[i].result != 0);
    }
    moved_to[old->len] = code->instructions->len;
    for (uint32_t i = 0; i < code->instructions->len; i++)
        if (code_at(code, i)->operation == CODE_JUMP)
            code_at(code, i)->target = moved_to[code_at(code, i)->target];
}

// The first value of a register that is set again gets a register of its own.
static void split_registers(Code *code) {
    g_autofree Lifetime *lifetimes = find_lifetimes(code);
    g_autofree Instruction *copies = g_new0(Instruction, code->instructions->len + 1);
    for (uint32_t i = 0; i < code->instructions->len; i++) {
        Instruction *instruction = code_at(code, i);
        const uint32_t operands[] = {instruction->a, instruction->b, instruction->c, instruction->guard,
                                     instruction->swapped};
        for (size_t k = 0; k < G_N_ELEMENTS(operands); k++) {
            const Lifetime *lifetime = &lifetimes[operands[k]];
            if (lifetime->early && lifetime->first < i && i < lifetime->limit)
                rename_operand(instruction, operands[k], lifetime->early);
        }
        const Lifetime *result = &lifetimes[instruction->result];
        if (result->early && result->first == i) {
            copies[i] = (Instruction){CODE_MOVE,
                                      {64, true, false},
                                      .guard = instruction->guard,
                                      .negated = instruction->negated,
                                      .result = instruction->result,
                                      .a = result->early};
            instruction->result = result->early;
        }
    }
    insert_extra(code, copies);
}

typedef struct {
    Code *code;
    bool *is_target;
    uint32_t *last_use; // by register
} Loops;

// The instruction that sets the register in the straight run that ends at `end`. It is `end` if there is none.
static uint32_t find_setter(const Loops *loops, uint32_t in, uint32_t end) {
    for (uint32_t i = end; i && !loops->is_target[i] && code_at(loops->code, i - 1)->operation != CODE_JUMP; i--)
        if (code_at(loops->code, i - 1)->result == in)
            return code_at(loops->code, i - 1)->guard ? end : i - 1;
    return end;
}

// For a loop that ends with `counter += step`, and goes on while that is below a bound, the counter stays below it.
// Returns the instruction to put before the jump, which has no result for any other loop.
static Instruction bound_counter(const Loops *loops, uint32_t jump) {
    Code *code = loops->code;
    const Instruction *compare = code_at(code, find_setter(loops, code_at(code, jump)->guard, jump));
    uint32_t counter = compare->a, step = find_setter(loops, counter, jump);
    uint8_t going_on =
        (code_at(code, jump)->negated ? ~compare->outcomes : compare->outcomes) & (OUTCOME_UNORDERED - 1);
    if (compare->operation != CODE_COMPARE || compare->type.is_float || going_on & OUTCOME_GREATER || !counter ||
        code_at(code, step)->operation != CODE_ADD || code_at(code, step) > compare ||
        loops->last_use[counter] > jump || compare->b == counter || find_setter(loops, compare->b, jump) != jump)
        return (Instruction){0};
    uint32_t stepped = code_at(code, step)->result = code->registers++;
    for (uint32_t i = step + 1; i < jump; i++)
        rename_operand(code_at(code, i), counter, stepped);
    return (Instruction){CODE_BOUND, compare->type, going_on, .result = counter, .a = stepped, .b = compare->b};
}

// Only loops that no other encloses, since nothing may see a counter's last value.
static void bound_counters(Code *code) {
    uint32_t count = code->instructions->len;
    g_autofree uint32_t *earliest = find_earliest(code), *last_use = g_new0(uint32_t, code->registers);
    g_autofree bool *is_target = g_new0(bool, count + 1);
    g_autofree Instruction *bounds = g_new0(Instruction, count + 1);
    for (uint32_t i = 0; i < count; i++) {
        const Instruction *user = code_at(code, i);
        last_use[user->a] = last_use[user->b] = last_use[user->c] = last_use[user->guard] = last_use[user->swapped] = i;
        is_target[user->target] |= user->operation == CODE_JUMP;
    }
    for (uint32_t i = 1; i < count; i++) {
        const Instruction *jump = code_at(code, i);
        if (jump->operation == CODE_JUMP && jump->guard && jump->target < i && earliest[i + 1] > i)
            bounds[i - 1] = bound_counter(&(Loops){code, is_target, last_use}, i);
    }
    insert_extra(code, bounds);
}

void code_tighten_registers(Code *code) {
    bound_counters(code);
    split_registers(code);
}
