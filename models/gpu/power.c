#include "models/gpu/power.h"

#include <math.h>

// A limit below the idle draw cannot be met. The clock then stops falling at this share of the draw above idling.
static const double LEAST_ROOM = 1e-3;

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

double power_slowdown_now(Power *power, const SkewSystem *system, Picos now) {
    if (now > power->until) {
        power->excess_w *= exp(-picos_to_us(now - power->until) / system->power.window_us);
        power->until = now;
    }
    return power_slowdown(system, idle_w(system) + power->excess_w);
}

// Kernels that run together share the SMs, so they count as if one followed the other.
void power_draw(Power *power, const SkewSystem *system, double us, double watts) {
    double excess_w = fmax(watts - idle_w(system), 0);
    power->excess_w = excess_w + (power->excess_w - excess_w) * exp(-us / system->power.window_us);
    power->until = MIN(power->until + picos_from_us(us), PICOS_LIMIT);
}
