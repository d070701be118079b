"""Calibrate a rainfall-runoff model of many catchments at once, with SciPy's L-BFGS-B.

The model is a snowpack above a soil bucket that spills when it is full, written for one catchment
and one day with ordinary ``if`` statements. All data is synthetic: the weather is drawn from a
seeded generator, and the "observed" flow is the model's own at known parameters, plus gauge noise.
So the fit can be checked against the truth.
"""

import argparse
import time

import numpy as np
from scipy.optimize import Bounds, minimize

import dualcast as dc

NAMES = ("melt rate (mm per degree day)", "capacity (mm)", "drainage (per day)")
LOWEST = np.array([[1.5], [60.0], [0.005]])
HIGHEST = np.array([[5.0], [160.0], [0.03]])


def one_day(snow, soil, rain, temperature, melt_rate, capacity, drainage):
    """The snow and the soil water at the end of a day, and that day's flow, all in mm."""
    if temperature < 0:
        snow += rain
    else:
        melt = min(snow, melt_rate * temperature)
        snow -= melt
        soil += rain + melt
        demand = 0.15 * temperature
        if soil > 0.6 * capacity:
            soil -= demand
        else:  # dry soil gives up less
            soil -= demand * soil / (0.6 * capacity)
    flow = drainage * soil
    if soil - flow > capacity:
        flow = soil - capacity
    return snow, soil - flow, flow


def simulate(parameters, rain, temperature):
    """The flow of each day (a row) in each catchment (a column)."""

    def step(stores, weather):
        snow, soil, flow = dc.broadcast(one_day, *stores, *weather, *parameters)
        return (snow, soil), flow

    return dc.scan(step, (0.0, 30.0), (rain, temperature))[1]


def synthetic_weather(rng, days, catchments):
    shape = (days, catchments)
    rain = rng.gamma(0.7, 12.0, shape) * (rng.random(shape) < 0.4)
    season = -11 * np.cos(2 * np.pi * np.arange(days) / 365.25)[:, None]
    return rain, rng.uniform(3, 8, catchments) + season + rng.normal(0, 3, shape)


@dc.jit
@dc.value_and_grad
def misfit(logs, rain, temperature, observed):
    """The sum over catchments of the mean squared error, at the parameters' logarithms."""
    flow = simulate(np.exp(logs).reshape(3, -1), rain, temperature)
    return np.sum((flow - observed) ** 2) / len(observed)


def calibrate(rain, temperature, observed):
    low, high = (np.log(x).repeat(rain.shape[1]) for x in (LOWEST / 2, HIGHEST * 2))
    return minimize(
        misfit,
        (low + high) / 2,
        args=(rain, temperature, observed),
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(low, high),
        options={"ftol": 1e-6},
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catchments", type=int, default=1000)
    parser.add_argument("--days", type=int, default=3650)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    rain, temperature = synthetic_weather(rng, options.days, options.catchments)
    truth = rng.uniform(LOWEST, HIGHEST, (3, options.catchments))
    observed = simulate(truth, rain, temperature) + rng.normal(0, 0.1, rain.shape)

    start = time.perf_counter()
    fit = calibrate(rain, temperature, observed)
    seconds = time.perf_counter() - start
    print(f"{options.catchments} synthetic catchments over {options.days} days")
    print(f"{fit.nfev} gradients in {seconds:.1f} s: {fit.message}")
    errors = np.abs(np.exp(fit.x).reshape(3, -1) / truth - 1)
    for name, error in zip(NAMES, errors):
        print(f"{name:30} error: median {np.median(error):.3%}, worst {error.max():.3%}")


if __name__ == "__main__":
    main()
