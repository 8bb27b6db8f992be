#include "models/gpu/power.h"

#include <math.h>

// A limit below the idle draw cannot be met. The clock then stops falling at this share of the draw above idling.
static const double LEAST_ROOM = 1e-3;

enum { NEWTON_STEPS = 24 };

static double idle_w(const SkewSystem *system) {
    return system->power.idle_share * system->power.rated_w;
}

// The voltage falls with the clock, so the draw above idling falls as a power of the speed.
double power_slowdown(const SkewSystem *system, double watts) {
    if (watts <= system->gpu.power_w * (1 + 1e-9) || watts <= idle_w(system))
        return 1;
    double room = (system->gpu.power_w - idle_w(system)) / (watts - idle_w(system));
    return pow(fmax(room, LEAST_ROOM), -1 / system->power.exponent);
}

// Kernels that run together share the SMs, so they count as if one followed the other.
double power_run(Power *power, const SkewSystem *system, Picos now, double us, double watts) {
    double own_w = fmax(watts - idle_w(system), 0), windows = fmax(us / system->power.window_us, 1e-12);
    double before_w = power->excess_w * exp(-picos_to_us(MAX(now - power->until, 0)) / system->power.window_us);
    double replaced = -expm1(-windows);
    *power = (Power){before_w + (own_w - before_w) * replaced, MAX(power->until, now)};
    power_prolong(power, us);
    return power_slowdown(system, idle_w(system) + own_w + (before_w - own_w) * replaced / windows);
}

void power_prolong(Power *power, double us) {
    power->until = MIN(power->until + picos_from_us(us), PICOS_LIMIT);
}

// Blom's estimate of the largest of so many normal draws, with Newton's method for the quantile.
double slowest_chip(const SkewSystem *system, double gpus) {
    double beyond = 0.625 / (gpus + 0.25), deviations = 0;
    for (int i = 0; i < NEWTON_STEPS; i++)
        deviations += (erfc(deviations / G_SQRT2) / 2 - beyond) * sqrt(2 * G_PI) * exp(deviations * deviations / 2);
    return 1 + system->gpu.spread * deviations;
}
