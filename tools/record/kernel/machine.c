// Registers, the stack, and one step. The contents of global and shared memory are not followed.
#include "tools/record/kernel/machine.h"

#include <string.h>

// Below the first, a word is taken as a number. From the second, no process has addresses, so made-up ones go there.
static const int64_t FIRST_POINTER = (int64_t)1 << 36, STACK = (int64_t)1 << 57;
static const int64_t SHARED = (int64_t)3 << 56, SYMBOLS = (int64_t)1 << 58, SYMBOL_SPACING = (int64_t)1 << 48;
static const uint64_t ON_STACK = 1 << BASE_STACK, NOT_GLOBAL = (1 << BASE_FIRST_GLOBAL) - 1;

// What was stored at some address from `low` to `high`.
typedef struct {
    int64_t low, high, bytes;
    Value value;
} Cell;

bool machine_is_pointer(uint64_t word) {
    return word >= (uint64_t)FIRST_POINTER && word < (uint64_t)STACK;
}

void machine_give_up(Machine *machine, const char *reason) {
    if (!machine->unanalysable && machine->mode != MODE_SINGLE)
        machine->unanalysable = reason;
}

static Value pointer_to(Machine *machine, int64_t address, const char *symbol) {
    uint32_t base = BASE_FIRST_GLOBAL;
    while (base < machine->base_count &&
           (symbol ? machine->bases[base].symbol != symbol : machine->bases[base].address != address))
        base++;
    if (base == BASE_LIMIT) {
        machine_give_up(machine, "it has more than 62 pointers");
        return value_unknown(0);
    }
    if (base == machine->base_count)
        machine->bases[machine->base_count++] = (Base){symbol ? SYMBOLS + base * SYMBOL_SPACING : address, symbol};
    address = machine->bases[base].address;
    return (Value){address, address, (uint64_t)1 << base, VALUE_DEFINED};
}

KernelSpan launch_span(const KernelLaunch *launch, bool blocks, int axis) {
    KernelSpan only = (blocks ? launch->only_blocks : launch->only_threads)[axis];
    return only.count ? only : (KernelSpan){0, MAX((blocks ? launch->grid : launch->block)[axis], 1)};
}

static Value preset_value(Machine *machine, const Preset *preset, uint32_t position) {
    if (preset->kind == PRESET_NUMBER)
        return value_number(preset->number);
    if (preset->kind == PRESET_STACK)
        return (Value){STACK + preset->number, STACK + preset->number, ON_STACK, VALUE_DEFINED};
    if (preset->kind == PRESET_SYMBOL)
        return pointer_to(machine, 0, preset->symbol);
    bool of_block = preset->kind == PRESET_THREAD || preset->kind == PRESET_THREADS;
    int64_t size = MAX((of_block ? machine->launch->block : machine->launch->grid)[preset->number], 1);
    if (preset->kind == PRESET_THREADS || preset->kind == PRESET_BLOCKS)
        return value_number(size);
    KernelSpan span = launch_span(machine->launch, !of_block, (int)preset->number);
    if (machine->mode != MODE_SINGLE)
        return (Value){span.first, (int64_t)span.first + span.count - 1, 0, VALUE_DEFINED};
    return value_number(span.first + MIN(of_block || position == UINT32_MAX ? position : 0, span.count - 1));
}

static void set_presets(Machine *machine, uint32_t position) {
    for (guint i = 0; i < machine->code->presets->len; i++) {
        const Preset *preset = &g_array_index(machine->code->presets, Preset, i);
        machine->registers[preset->in] = preset_value(machine, preset, position);
    }
}

void machine_init(Machine *machine, const Code *code, const KernelLaunch *launch) {
    *machine = (Machine){code, launch, .registers = g_new0(Value, code->registers),
                         .stack = g_array_new(false, false, sizeof(Cell)), .base_count = BASE_FIRST_GLOBAL};
    set_presets(machine, 0);
}

void machine_clear(Machine *machine) {
    g_free(machine->registers);
    g_array_unref(machine->stack);
}

void machine_restart(Machine *machine, uint32_t position) {
    machine->mode = MODE_SINGLE;
    machine->work = 0;
    memset(machine->registers, 0, machine->code->registers * sizeof(Value));
    g_array_set_size(machine->stack, 0);
    set_presets(machine, position);
}

static Value or_unknown(const Machine *machine, Value value) {
    if (!value.flags && machine->mode != MODE_EXACT)
        value = value_unknown(0);
    if (machine->mode == MODE_SINGLE && value.low != value.high)
        value = (Value){0, 0, 0, VALUE_DEFINED | VALUE_VAGUE};
    return value;
}

static Value get(const Machine *machine, uint32_t in) {
    return or_unknown(machine, machine->registers[in]);
}

static void update(Machine *machine, Value *place, Value value) {
    if (machine->mode == MODE_SINGLE) {
        *place = value;
        return;
    }
    Value old = *place, new = value_join(old, value);
    if (machine->widens && old.flags) {
        new.low = new.low < old.low ? -VALUE_FAR : new.low;
        new.high = new.high > old.high ? VALUE_FAR : new.high;
    }
    machine->changed |= new.low != old.low || new.high != old.high || new.bases != old.bases || new.flags != old.flags;
    *place = new;
}

static void set(Machine *machine, uint32_t in, Value value) {
    if (in)
        update(machine, &machine->registers[in], value);
}

Value machine_guard(Machine *machine, const Instruction *instruction) {
    machine->work++;
    if (!instruction->guard)
        return value_number(1);
    Value guard = value_as(get(machine, instruction->guard), (Type){.bits = 1});
    return instruction->negated ? (Value){1 - guard.high, 1 - guard.low, 0, guard.flags} : guard;
}

static Value parameter_at(Machine *machine, int64_t offset, int64_t bytes) {
    int64_t word = 0;
    memcpy(&word, (const char *)machine->launch->packed + offset, bytes);
    return bytes == 8 && machine_is_pointer(word) ? pointer_to(machine, word, NULL) : value_number(word);
}

// With an index that varies, whatever is followed afterwards must be one of the pointers in reach.
static Value load_parameter(Machine *machine, Value address, int64_t bytes) {
    int64_t first = MAX(address.low, STACK) - STACK;
    int64_t last = MIN(address.high, STACK + (int64_t)machine->launch->packed_bytes - bytes);
    if (last < STACK + first)
        return (Value){0};
    if (address.low == address.high)
        return parameter_at(machine, first, bytes);
    Value any = value_unknown(0);
    for (int64_t at = (first + 7) / 8 * 8; bytes == 8 && STACK + at <= last; at += 8, machine->work++)
        any.bases |= parameter_at(machine, at, bytes).bases;
    return any;
}

// Accesses are aligned, so two of one size either coincide or miss each other.
static Value load_stack(Machine *machine, Value address, int64_t bytes) {
    Value value = load_parameter(machine, address, bytes);
    machine->work += machine->stack->len / 8;
    for (guint i = 0; i < machine->stack->len; i++) {
        const Cell *cell = &g_array_index(machine->stack, Cell, i);
        if (cell->low - bytes < address.high && address.low < cell->high + cell->bytes)
            value = value_join(value, cell->bytes == bytes ? cell->value : value_unknown(0));
    }
    if (value.flags)
        value.flags |= address.flags & VALUE_VAGUE;
    return value;
}

static void store_stack(Machine *machine, Value address, int64_t bytes, Value value) {
    Cell fresh = {CLAMP(address.low, 0, VALUE_FAR), CLAMP(address.high, 0, VALUE_FAR), bytes, {0}};
    machine->work += machine->stack->len / 8;
    guint i = 0;
    for (; i < machine->stack->len; i++) {
        const Cell *cell = &g_array_index(machine->stack, Cell, i);
        if (cell->low == fresh.low && cell->high == fresh.high && cell->bytes == bytes)
            break;
    }
    if (i == machine->stack->len)
        g_array_append_val(machine->stack, fresh);
    update(machine, &g_array_index(machine->stack, Cell, i).value, value);
}

static void escape(Machine *machine, Value value) {
    if (value.bases & ~NOT_GLOBAL)
        machine_give_up(machine, "it stores a pointer in memory, where others may follow it");
}

static Reach reach(Machine *machine, const Instruction *instruction, Value address, int64_t bytes) {
    if (address.flags & VALUE_STRAY || (!address.bases && !value_is_null(address)))
        machine_give_up(machine, address.flags & VALUE_LOADED
                                     ? "it follows a pointer that it loads from memory"
                                     : "it follows a pointer that cannot be traced to a parameter");
    address.bases &= ~NOT_GLOBAL;
    bool may_wait = instruction->polls && instruction->operation == CODE_LOAD;
    machine->synchronises |= (may_wait || instruction->acquires || instruction->releases) && address.bases;
    return (Reach){address, bytes};
}

static Reach transfer(Machine *machine, const Instruction *instruction, Value address) {
    Type type = instruction->type;
    int64_t bytes = type.bits / 8;
    if (instruction->operation == CODE_LOAD) {
        Value value = address.bases == ON_STACK ? (Value){0} : value_unknown(VALUE_LOADED);
        if (address.bases & ON_STACK)
            value = value_join(value, bytes > 8 ? value_unknown(0) : load_stack(machine, address, bytes));
        value = or_unknown(machine, value);
        if (value.flags)
            set(machine, instruction->result, value_as(value, type));
    } else {
        Value value = get(machine, instruction->b);
        if (value.flags && address.bases & ON_STACK)
            store_stack(machine, address, bytes, value);
        if (address.bases & ~NOT_GLOBAL && bytes >= 8)
            escape(machine, value);
    }
    return reach(machine, instruction, address, bytes);
}

static void select_value(Machine *machine, const Instruction *instruction) {
    Value choice = value_as(get(machine, instruction->c), (Type){.bits = 1});
    if (!choice.flags)
        return;
    for (int64_t side = choice.low; side <= choice.high; side++) {
        Value value = get(machine, side ? instruction->a : instruction->b);
        if (value.flags && machine->mode == MODE_SINGLE)
            value.flags |= choice.flags & VALUE_VAGUE;
        if (value.flags)
            set(machine, instruction->result, value_as(value, instruction->type));
    }
}

// A loop's counter is given its whole range at once, so that nothing which depends on it is widened.
static void bound_counter(Machine *machine, const Instruction *instruction, Value counter, Value bound) {
    if (!counter.flags || !bound.flags)
        return;
    if (machine->mode != MODE_SINGLE) {
        counter = value_as(counter, instruction->type);
        bound = value_as(bound, instruction->type);
        bool is_known = !(bound.flags & VALUE_VAGUE) && bound.low >= 0 && bound.high < VALUE_FAR;
        counter.high = is_known ? bound.high - !(instruction->outcomes & OUTCOME_EQUAL) : VALUE_FAR;
    }
    if (counter.low <= counter.high)
        set(machine, instruction->result, counter);
}

Reach machine_step(Machine *machine, const Instruction *instruction) {
    Value a = get(machine, instruction->a), b = get(machine, instruction->b);
    switch (instruction->operation) {
    case CODE_SELECT:
        select_value(machine, instruction);
        break;
    case CODE_BOUND:
        bound_counter(machine, instruction, a, b);
        break;
    case CODE_UNKNOWN:
        set(machine, instruction->result, value_unknown(0));
        break;
    case CODE_SHARED:
        set(machine, instruction->result,
            (Value){SHARED, SHARED + (machine->mode == MODE_SINGLE ? 0 : INT32_MAX), 1 << BASE_SHARED,
                    VALUE_DEFINED | VALUE_VAGUE});
        break;
    case CODE_LOAD:
    case CODE_STORE:
        return a.flags ? transfer(machine, instruction, a) : (Reach){0};
    case CODE_TOUCH:
        set(machine, instruction->result, value_unknown(0));
        return a.flags ? reach(machine, instruction, a, b.flags && b.low >= 0 ? MIN(b.high, VALUE_FAR) : VALUE_FAR)
                       : (Reach){0};
    case CODE_ESCAPE:
        escape(machine, a);
        break;
    case CODE_FENCE:
        machine->synchronises = true;
        break;
    case CODE_GIVE_UP:
        machine_give_up(machine, instruction->reason);
        break;
    case CODE_BARRIER:
    case CODE_WARP_BARRIER:
    case CODE_TRIGGER:
    case CODE_AWAIT_KERNEL:
    case CODE_JUMP:
    case CODE_EXIT:
        break;
    default:
        if (a.flags && (b.flags || instruction->operation == CODE_MOVE))
            set(machine, instruction->result, value_compute(instruction, a, b));
    }
    return (Reach){0};
}
