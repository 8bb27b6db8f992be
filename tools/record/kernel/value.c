// Arithmetic on ranges. Single numbers are computed as the GPU would; ranges only ever err by being too wide.
#include "tools/record/kernel/value.h"

typedef __int128 Wide;

enum { NULL_PAGE_BYTES = 4096 };

// Bounds beyond this are taken as none, so that a step back from VALUE_FAR does not make it a bound.
static const int64_t HORIZON = (int64_t)1 << 60;

static bool is_single(Value value) {
    return value.low == value.high;
}

static Value range(Wide low, Wide high) {
    if (low > HORIZON || high < -HORIZON)
        return value_unknown(0);
    return (Value){low < -HORIZON ? -VALUE_FAR : (int64_t)low, high > HORIZON ? VALUE_FAR : (int64_t)high, 0,
                   VALUE_DEFINED};
}

// With a huge single number made boundless, as range arithmetic needs.
static Value bounds(Value value) {
    return range(value.low, value.high);
}

bool value_is_null(Value value) {
    return !value.bases && !(value.flags & VALUE_VAGUE) && value.low > -NULL_PAGE_BYTES && value.low < NULL_PAGE_BYTES;
}

Value value_as(Value value, Type type) {
    if (type.bits >= 64)
        return value;
    int64_t span = (int64_t)1 << type.bits, least = type.is_signed ? -span / 2 : 0, most = least + span - 1;
    uint8_t flags = value.flags & ~(VALUE_STRAY | VALUE_DIFFERENCE);
    if (is_single(value)) {
        int64_t wrapped = (int64_t)(((uint64_t)value.low - least) & (span - 1)) + least;
        return (Value){wrapped, wrapped, 0, flags};
    }
    bool counts = type.bits == 32; // narrower values do wrap
    bool low_fits = value.low >= least || (value.low == -VALUE_FAR && type.is_signed && counts);
    bool high_fits = value.high <= most || (value.high == VALUE_FAR && counts);
    if (low_fits && high_fits && value.low <= most && value.high >= least)
        return (Value){value.low, value.high, 0, flags};
    return (Value){least, most, 0, flags | (value.bases ? VALUE_VAGUE : 0)};
}

Value value_join(Value a, Value b) {
    if (!a.flags || !b.flags)
        return a.flags ? a : b;
    bool stray = !a.bases != !b.bases && !value_is_null(a.bases ? b : a);
    Value joined = a;
    if (a.low != b.low || a.high != b.high) {
        Value x = bounds(a), y = bounds(b);
        joined = range(MIN(x.low, y.low), MAX(x.high, y.high));
    }
    return (Value){joined.low, joined.high, a.bases | b.bases, a.flags | b.flags | (stray ? VALUE_STRAY : 0)};
}

static double as_float(int64_t bits, Type type) {
    union {
        int64_t integer;
        float narrow;
        double wide;
    } number = {bits};
    return type.bits == 32 ? number.narrow : number.wide;
}

static uint8_t compare(int64_t a, int64_t b, Type type) {
    if (type.is_float) {
        double x = as_float(a, type), y = as_float(b, type);
        return x < y ? OUTCOME_LESS : x > y ? OUTCOME_GREATER : x == y ? OUTCOME_EQUAL : OUTCOME_UNORDERED;
    }
    bool less = type.is_signed ? a < b : (uint64_t)a < (uint64_t)b;
    return less ? OUTCOME_LESS : a == b ? OUTCOME_EQUAL : OUTCOME_GREATER;
}

static Value compute_single(const Instruction *instruction, int64_t a, int64_t b) {
    Type type = instruction->type;
    uint64_t x = a, y = b;
    Wide left = type.is_signed ? (Wide)a : (Wide)x, right = type.is_signed ? (Wide)b : (Wide)y;
    uint32_t shift = MIN((uint32_t)y, 64);
    switch (instruction->operation) {
    case CODE_ADD:
        return value_number((int64_t)(x + y));
    case CODE_SUBTRACT:
        return value_number((int64_t)(x - y));
    case CODE_MULTIPLY:
        return value_number((int64_t)(x * y));
    case CODE_DIVIDE:
    case CODE_REMAINDER: {
        if (!y || (a == INT64_MIN && b == -1))
            return value_unknown(0);
        uint64_t quotient = type.is_signed ? (uint64_t)(a / b) : x / y;
        return value_number((int64_t)(instruction->operation == CODE_DIVIDE ? quotient : x - quotient * y));
    }
    case CODE_SHIFT_LEFT:
        return value_number(shift < 64 ? (int64_t)(x << shift) : 0);
    case CODE_SHIFT_RIGHT:
        return value_number((int64_t)(left >> shift));
    case CODE_AND:
        return value_number(a & b);
    case CODE_OR:
        return value_number(a | b);
    case CODE_XOR:
        return value_number(a ^ b);
    case CODE_MINIMUM:
        return value_number(left < right ? a : b);
    case CODE_MAXIMUM:
        return value_number(left > right ? a : b);
    default:
        return value_number((instruction->outcomes & compare(a, b, type)) != 0);
    }
}

static Value multiply(Value a, Value b) {
    Wide p = (Wide)a.low * b.low, q = (Wide)a.low * b.high, r = (Wide)a.high * b.low, s = (Wide)a.high * b.high;
    return range(MIN(MIN(p, q), MIN(r, s)), MAX(MAX(p, q), MAX(r, s)));
}

// By a positive divisor, rounding either way.
static Value divide(Value a, Value by) {
    Wide low = a.low < 0 ? a.low / by.low - 1 : a.low / by.high, high = a.high < 0 ? 0 : a.high / by.low;
    return range(a.low == -VALUE_FAR ? a.low : low, a.high == VALUE_FAR ? a.high : high);
}

static Value mask(Value a, Value b) {
    if (a.low >= 0 && b.low < 0 && is_single(b))
        return range(MAX(0, a.low - ~b.low), a.high);
    if (a.low >= 0 || b.low >= 0)
        return range(0, MIN(a.low >= 0 ? a.high : VALUE_FAR, b.low >= 0 ? b.high : VALUE_FAR));
    return value_unknown(0);
}

static Value compare_ranges(unsigned outcomes, Value a, Value b) {
    unsigned possible = (a.low < b.high ? OUTCOME_LESS : 0) | (a.high > b.low ? OUTCOME_GREATER : 0) |
                        (a.low <= b.high && b.low <= a.high ? OUTCOME_EQUAL : 0);
    return range(!(possible & ~outcomes), (possible & outcomes) != 0);
}

static Value compute_range(const Instruction *instruction, Value a, Value b) {
    Operation operation = instruction->operation;
    // An unsigned 64-bit number may stand here as a negative one.
    bool ordered = instruction->type.is_signed || (a.low >= 0 && b.low >= 0), positive = a.low >= 0 && b.low >= 0;
    if (operation == CODE_SHIFT_LEFT || operation == CODE_SHIFT_RIGHT) {
        if (b.low < 0 || b.high > 60)
            return value_unknown(0);
        b = range((int64_t)1 << b.low, (int64_t)1 << b.high);
    }
    switch (operation) {
    case CODE_ADD:
        return range((Wide)a.low + b.low, (Wide)a.high + b.high);
    case CODE_SUBTRACT:
        return range((Wide)a.low - b.high, (Wide)a.high - b.low);
    case CODE_MULTIPLY:
    case CODE_SHIFT_LEFT:
        return multiply(a, b);
    case CODE_DIVIDE:
    case CODE_SHIFT_RIGHT:
        return ordered && b.low > 0 ? divide(a, b) : value_unknown(0);
    case CODE_REMAINDER:
        return b.low > 0 ? range(a.low < 0 && ordered ? 1 - b.high : 0, b.high - 1) : value_unknown(0);
    case CODE_AND:
        return mask(a, b);
    case CODE_OR:
    case CODE_XOR:
        return positive ? range(operation == CODE_OR ? MAX(a.low, b.low) : 0, (Wide)a.high + b.high) : value_unknown(0);
    case CODE_MINIMUM:
        return ordered ? range(MIN(a.low, b.low), MIN(a.high, b.high)) : value_unknown(0);
    case CODE_MAXIMUM:
        return ordered ? range(MAX(a.low, b.low), MAX(a.high, b.high)) : value_unknown(0);
    default:
        return ordered && !instruction->type.is_float ? compare_ranges(instruction->outcomes, a, b) : range(0, 1);
    }
}

// Gives `result` the bases that it keeps. A pointer that loses them can no longer be followed, which is safe.
static Value derive(Operation operation, Value result, Value a, Value b) {
    uint8_t inherited = (a.flags | b.flags) & (VALUE_STRAY | VALUE_DIFFERENCE);
    bool aligns = is_single(b) && b.low > -NULL_PAGE_BYTES && b.low < NULL_PAGE_BYTES &&
                  (operation == CODE_AND ? b.low < 0 : operation == CODE_OR && b.low >= 0);
    if (operation == CODE_SUBTRACT && b.bases) {
        result.flags |= VALUE_DIFFERENCE;
    } else if (operation == CODE_ADD || operation == CODE_SUBTRACT || aligns) {
        result.bases = a.bases | b.bases;
        result.flags |= inherited;
        if ((a.bases && b.bases) || (result.bases && inherited))
            result.flags |= VALUE_STRAY;
    } else if ((operation == CODE_MINIMUM || operation == CODE_MAXIMUM) && a.bases && b.bases) {
        result.bases = a.bases | b.bases;
        result.flags |= inherited;
    }
    return result;
}

Value value_compute(const Instruction *instruction, Value a, Value b) {
    Operation operation = instruction->operation;
    a = value_as(a, instruction->type);
    if (operation == CODE_MOVE)
        return a;
    b = value_as(b, instruction->type);
    if (instruction->type.bits == 1 && (operation == CODE_AND || operation == CODE_OR)) {
        int64_t decisive = operation == CODE_OR;
        if ((value_is_known(a) && a.low == decisive) || (value_is_known(b) && b.low == decisive))
            return value_number(decisive);
    }
    Value result = is_single(a) && is_single(b) ? compute_single(instruction, a.low, b.low)
                                                : compute_range(instruction, bounds(a), bounds(b));
    result.flags |= (a.flags | b.flags) & (VALUE_VAGUE | VALUE_LOADED);
    return derive(operation, result, a, b);
}
