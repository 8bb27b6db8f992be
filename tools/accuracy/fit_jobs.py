#!/usr/bin/env python3
"""Fits the host's costs and the power limit to the jobs that were timed on an H200, and rewrites configs/kernels.

The kernel models are fitted partly to those jobs' profiles, so run fit_kernels.py after a large change of the power.
"""

import argparse
import json
import math
from collections.abc import Callable
from statistics import mean
from typing import NamedTuple

from fit_kernels import flatten, kernels_file, write_kernels
from timed_jobs import SYSTEM, Job, add_job_options, load_jobs

Values = dict[str, float]

# Where the fit starts, from calls that were timed in tight loops and in profiles.
GUESSES = {"ops": 2.4, "eager": 4.5, "blas": 12, "dnn": 38, "backward": 3, "compiled": 6, "nodes": 6, "passes": 225}
GUESSES |= {"modules": 6, "graphs": 90, "tensors": 0.75, "streams": 7.5}
HOST_KEYS = {f"host.torch.{kind}_us": us for kind, us in GUESSES.items()}
# Likewise, from the clocks and the watts that were read during the jobs.
POWER_KEYS = {"power.tensor_share": 1.7, "power.hbm_share": 0.7, "power.busy_share": 0.26}
# On the first machine, the same calls take this much longer in a step that follows a long wait for the GPU.
AFTER_WAITING = 1.15
# A time that decides its job's step counts as so many of the others.
DECIDING_WEIGHT = 2
# The error that a move by a factor of e must save: in the sum over the host's times, and in the mean over the steps.
HOST_PRICE, POWER_PRICE = 0.2, 0.02


class HostTime(NamedTuple):
    job: str
    us: float
    slow: bool  # it is the second machine's
    decides: bool
    fixed_us: float
    counts: Values

    def error(self, values: Values) -> float:
        us = self.fixed_us + sum(values[key] * count for key, count in self.counts.items())
        return math.log(us * (values["slow"] if self.slow else 1 if self.decides else AFTER_WAITING) / self.us)


def minimise(loss: Callable[[Values], float], start: Values, price: float, steps: list[float]) -> Values:
    """Moves one value at a time, by ever smaller factors."""

    def cost(values: Values) -> float:
        return loss(values) + price * sum(math.log(values[key] / start[key]) ** 2 for key in start)

    best, least = start, cost(start)
    for step in steps:
        before = math.inf
        while least < before - 1e-4:
            before = least
            for key, factor in ((key, factor) for key in start for factor in (step, 1 / step)):
                trial = best | {key: best[key] * factor}
                if (found := cost(trial)) < least:
                    best, least = trial, found
    return best


def host_times(job: Job) -> list[HostTime]:
    """A step's time on the host counts only where it cannot include a wait for the GPU."""
    free = dict.fromkeys(HOST_KEYS, 0.0)
    fixed_us = job.run(free)["step"]["host_us"]
    counts = {key: job.run(free | {key: 1})["step"]["host_us"] - fixed_us for key in HOST_KEYS}
    times = []
    for machine in ("", "_slow_host"):
        host_ms, step_ms = job.measured[f"host_ms{machine}"], job.measured[f"step_ms{machine}"]
        decides = job.measured["gpu_busy_ms"] < 0.6 * host_ms
        if counts["host.torch.ops_us"] > 100 and (decides or host_ms < 0.9 * step_ms):
            us = 1e3 * (step_ms if decides else host_ms)
            times.append(HostTime(job.name, us, bool(machine), decides, fixed_us, counts))
    return times


def fit_host(times: list[HostTime]) -> Values:
    def loss(values: Values) -> float:
        return sum(math.hypot(time.error(values), 0.05) * (DECIDING_WEIGHT if time.decides else 1) for time in times)

    return minimise(loss, HOST_KEYS | {"slow": 1.75}, HOST_PRICE, [1.2, 1.05, 1.01])


def left_out_error(times: list[HostTime]) -> float:
    """Of each job's times, by a fit to the other jobs."""
    fits = {job: fit_host([time for time in times if time.job != job]) for job in {time.job for time in times}}
    return mean(abs(math.expm1(time.error(fits[time.job]))) for time in times)


def fit_power(jobs: list[Job]) -> Values:
    def loss(values: Values) -> float:
        steps = [(float(job.run(values)["step_us"]) / 1e3, job.measured) for job in jobs if job.bound == "gpu"]
        return mean(
            abs(ms / measured[column] - 1) for ms, measured in steps for column in ("step_ms", "step_ms_slow_host")
        )

    return minimise(loss, POWER_KEYS, POWER_PRICE, [1.1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_job_options(parser)
    jobs = load_jobs(parser.parse_args())
    file = json.loads(kernels_file(SYSTEM).read_text())
    values = flatten(file)
    times = [time for job in jobs for time in host_times(job)]
    fitted = fit_host(times) | fit_power(jobs)
    fitted["accuracy.host_error"] = left_out_error(times)
    fitted = {key: float(f"{value:.3g}") for key, value in fitted.items()}
    print(f"the second machine's host.scale is {fitted['slow']}; the host's error, left out of the fit, is ", end="")
    print(f"{100 * fitted['accuracy.host_error']:.1f}% over {len(times)} times")
    write_kernels(SYSTEM, values | {key: value for key, value in fitted.items() if key in values}, file["sources"])


if __name__ == "__main__":
    main()
