// Each process that has joined holds a shared lock on one file, except while it waits. A wait ends in vain when its
// sender has joined and no other process has held the lock for a while: all are waiting, or gone.
#include "mail.h"

#include "stand_ins.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { JOINED = -2 };
static const double STUCK_SECONDS = 2, LONGEST_WAIT_SECONDS = 300;

static struct {
    int running; // the file
    pid_t owner;
    Delivery *expected;
    size_t count;
    char *given_up; // the path of the last message that never came, which a world asks for once for each absent rank
} mail;

static Text path_of(MessageKey topic, int from) {
    Text path = {0};
    text_add(&path, "%s/%" PRIu64 ".%" PRIu64 ".%d.%d.mail", session_folder(), topic.comm, topic.number, from,
             topic.to);
    return path;
}

static void set_running(bool running) {
    if (mail.owner != getpid()) {
        TEXT path = {0};
        text_add(&path, "%s/running", session_folder());
        mail.running = open(path.bytes, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
        mail.owner = getpid();
    }
    fcntl(mail.running, F_SETLK, &(struct flock){.l_type = running ? F_RDLCK : F_UNLCK});
}

static bool others_run(void) {
    struct flock lock = {.l_type = F_WRLCK};
    return fcntl(mail.running, F_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}

void mail_join(uint64_t comm, int rank) {
    set_running(true);
    mail_send((MessageKey){comm, 0, JOINED}, rank, &mail.owner, sizeof mail.owner);
}

void mail_send(MessageKey topic, int from, const void *data, size_t bytes) {
    TEXT path = path_of(topic, from);
    TEXT draft = {0};
    text_add(&draft, "%s.draft", path.bytes);
    int file = open(draft.bytes, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
    bool written = file >= 0 && write(file, data, bytes) == (ssize_t)bytes;
    if (file < 0 || close(file) != 0 || !written || rename(draft.bytes, path.bytes) != 0)
        session_gap("the virtual device could not pass data between ranks; make room in the temporary folder");
}

int mail_peek(MessageKey topic, int from, size_t offset, void *data, size_t bytes) {
    TEXT path = path_of(topic, from);
    int file = open(path.bytes, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return -1;
    bool whole = pread(file, data, bytes, (off_t)offset) == (ssize_t)bytes;
    close(file);
    return whole;
}

bool mail_has_joined(uint64_t comm, int rank) {
    return mail_peek((MessageKey){comm, 0, JOINED}, rank, 0, &(pid_t){0}, sizeof(pid_t)) > 0;
}

static bool may_yet_send(MessageKey topic, int from) {
    pid_t sender = 0;
    return mail_peek((MessageKey){topic.comm, 0, JOINED}, from, 0, &sender, sizeof sender) < 0 ||
           sender == mail.owner || others_run();
}

bool mail_receive(MessageKey topic, int from, size_t offset, void *data, size_t bytes, bool steers) {
    int result = mail_peek(topic, from, offset, data, bytes);
    TEXT path = path_of(topic, from);
    if (result >= 0 || (mail.given_up && strcmp(mail.given_up, path.bytes) == 0))
        return result > 0;
    set_running(false);
    double start = seconds_now(), hoped = start;
    while (result < 0 && seconds_now() < MIN(hoped + STUCK_SECONDS * (1 + steers), start + LONGEST_WAIT_SECONDS)) {
        session_yield();
        hoped = may_yet_send(topic, from) ? seconds_now() : hoped;
        result = mail_peek(topic, from, offset, data, bytes);
    }
    set_running(true);
    if (result < 0) {
        free(mail.given_up);
        mail.given_up = duplicate_string(path.bytes);
    }
    return result > 0;
}

static Delivery take(size_t index) {
    Delivery delivery = mail.expected[index];
    memmove(mail.expected + index, mail.expected + index + 1, (--mail.count - index) * sizeof delivery);
    return delivery;
}

static int64_t load(const Delivery *delivery, const char *from) {
    uint64_t bits = 0, sign = UINT64_C(1) << (8 * delivery->element_bytes - 1);
    memcpy(&bits, from, delivery->element_bytes);
    return (int64_t)(delivery->element == ELEMENT_SIGNED ? (bits ^ sign) - sign : bits);
}

static void reduce(const Delivery *delivery, const char *part, bool last) {
    for (size_t at = 0; at < delivery->bytes; at += delivery->element_bytes) {
        int64_t old = load(delivery, delivery->target + at), new = load(delivery, part + at);
        int64_t sum = (int64_t)((uint64_t)old + (uint64_t) new);
        bool larger = delivery->element == ELEMENT_SIGNED ? new > old : (uint64_t) new > (uint64_t)old;
        int64_t results[] = {[COMBINE_SUM] = sum,
                             [COMBINE_PRODUCT] = (int64_t)((uint64_t)old * (uint64_t) new),
                             [COMBINE_MAX] = larger ? new : old,
                             [COMBINE_MIN] = larger ? old : new,
                             [COMBINE_AVERAGE] = last ? sum / delivery->count : sum};
        memcpy(delivery->target + at, &results[delivery->combine], delivery->element_bytes);
    }
}

// Scaled by this, a float has the exponent and the mantissa of the same half, subnormal ones too, in its upper bits.
static const float HALF_SCALE = 0x1p-112F;
enum { HALF_SIGN = 0x8000, HALF_INFINITY = 0x7c00, HALF_NAN = 0x7e00, HALF_SHIFT = 13, FLOAT_INFINITY = 0x7f800000 };

typedef union {
    float value;
    uint32_t bits;
} Float;

static float half_value(uint16_t half) {
    Float size = {.bits = (uint32_t)(half & ~HALF_SIGN) << HALF_SHIFT};
    if ((half & HALF_INFINITY) == HALF_INFINITY)
        size.bits |= FLOAT_INFINITY;
    return (half & HALF_SIGN ? -size.value : size.value) / HALF_SCALE;
}

// To the nearest, and a tie to even.
static uint32_t round_away_bits(uint32_t bits, int count) {
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static uint16_t half_of(float value) {
    uint32_t bits = (Float){value * HALF_SCALE}.bits, size = bits & INT32_MAX;
    return (uint16_t)((bits >> 16 & HALF_SIGN) |
                      (size > FLOAT_INFINITY ? HALF_NAN : MIN(round_away_bits(size, HALF_SHIFT), HALF_INFINITY)));
}

static double load_float(const Delivery *delivery, const char *from) {
    union {
        uint16_t narrow;
        float single;
        double wide;
    } number = {.wide = 0};
    memcpy(&number, from, delivery->element_bytes);
    if (delivery->element_bytes > sizeof number.narrow)
        return delivery->element_bytes == sizeof(double) ? number.wide : number.single;
    return delivery->element == ELEMENT_BFLOAT ? (Float){.bits = (uint32_t)number.narrow << 16}.value
                                               : half_value(number.narrow);
}

static void store_float(const Delivery *delivery, char *to, double value) {
    Float single = {(float)value};
    uint16_t narrow =
        delivery->element == ELEMENT_BFLOAT ? (uint16_t)round_away_bits(single.bits, 16) : half_of(single.value);
    if (delivery->element_bytes == sizeof narrow)
        memcpy(to, &narrow, sizeof narrow);
    else
        memcpy(to, delivery->element_bytes == sizeof single ? (void *)&single : &value, delivery->element_bytes);
}

static void reduce_floats(const Delivery *delivery, const char *part, bool last) {
    for (size_t at = 0; at < delivery->bytes; at += delivery->element_bytes) {
        double old = load_float(delivery, delivery->target + at), new = load_float(delivery, part + at);
        double results[] = {[COMBINE_SUM] = old + new,
                            [COMBINE_PRODUCT] = old *new,
                            [COMBINE_MAX] = MAX(old, new),
                            [COMBINE_MIN] = MIN(old, new),
                            [COMBINE_AVERAGE] = (old + new) / (last ? delivery->count : 1)};
        store_float(delivery, delivery->target + at, results[delivery->combine]);
    }
}

static size_t target_bytes(const Delivery *delivery) {
    return delivery->bytes * (delivery->combine == COMBINE_CONCATENATE ? (size_t)delivery->count : 1);
}

// Combines `copies` of a part with what the senders before `first` gave, by doubling it.
static void reduce_copies(const Delivery *delivery, char *part, int first, int copies) {
    void (*combine)(const Delivery *, const char *, bool) = delivery->element >= ELEMENT_FLOAT ? reduce_floats : reduce;
    Delivery doubling = *delivery;
    doubling.target = part;
    bool last = first + copies == delivery->count;
    if (!first) {
        memcpy(delivery->target, part, delivery->bytes);
        copies--;
    }
    for (; copies; copies /= 2) {
        if (copies % 2)
            combine(delivery, part, last && copies == 1);
        if (copies > 1)
            combine(&doubling, part, false);
    }
}

static void deliver(const Delivery *delivery) {
    char *part = allocate(delivery->bytes);
    for (int i = 0, copies = 0; i < delivery->count; i += copies) {
        copies = stand_in_receive_part(delivery, delivery->first + i, part);
        if (delivery->combine != COMBINE_CONCATENATE)
            reduce_copies(delivery, part, i, copies);
        for (int copy = 0; delivery->combine == COMBINE_CONCATENATE && copy < copies; copy++)
            memcpy(delivery->target + (size_t)(i + copy) * delivery->bytes, part, delivery->bytes);
    }
    free(part);
}

void mail_settle(const void *address, size_t bytes) {
    for (size_t i = 0; i < mail.count;) {
        uintptr_t target = (uintptr_t)mail.expected[i].target;
        if (target < (uintptr_t)address + bytes && (uintptr_t)address < target + target_bytes(&mail.expected[i])) {
            Delivery delivery = take(i);
            deliver(&delivery);
            i = 0;
        } else {
            i++;
        }
    }
}

static void drop_within(const void *address, size_t bytes) {
    for (size_t i = mail.count; i--;) {
        uintptr_t target = (uintptr_t)mail.expected[i].target;
        if (target >= (uintptr_t)address && target + target_bytes(&mail.expected[i]) <= (uintptr_t)address + bytes)
            take(i);
    }
}

void mail_cancel(const void *address, size_t bytes) {
    drop_within(address, bytes);
    mail_settle(address, bytes);
}

void mail_expect(Delivery delivery) {
    drop_within(delivery.target, target_bytes(&delivery));
    APPEND(mail.expected, mail.count, delivery);
}
