"""The threshold bucket model of examples/catchments.py: many short, branching steps in a scan."""

import numpy as np

from .operations import is_jax, outputs_of
from .workload import Workload


def one_day(snow, soil, rain, temperature, melt_rate, capacity, drainage):
    if temperature < 0:
        snow += rain
    else:
        melt = min(snow, melt_rate * temperature)
        snow -= melt
        soil += rain + melt
        demand = 0.15 * temperature
        if soil > 0.6 * capacity:
            soil -= demand
        else:
            soil -= demand * soil / (0.6 * capacity)
    flow = drainage * soil
    if soil - flow > capacity:
        flow = soil - capacity
    return snow, soil - flow, flow


def ours():
    import dualcast as dc

    def loss(melt_rate, capacity, drainage, rain, temperature, observed):
        def step(stores, weather):
            *stores, flow = dc.broadcast(one_day, *stores, *weather, melt_rate, capacity, drainage)
            return tuple(stores), flow

        flow = dc.scan(step, (0.0, 30.0), (rain, temperature))[1]
        return np.mean((flow - observed) ** 2)

    return loss


def _day_of_arrays(xp, melt_rate, capacity, drainage):
    def step(stores, weather):
        (snow, soil), (rain, temperature) = stores, weather
        melt = xp.where(temperature < 0, -rain, xp.minimum(snow, melt_rate * temperature))
        soil = soil + (rain + melt)
        soil = soil - 0.15 * xp.maximum(temperature, 0) * xp.minimum(soil / (0.6 * capacity), 1)
        flow = xp.maximum(drainage * soil, soil - capacity)
        return (snow - melt, soil - flow), flow

    return step


def peer(xp):
    def start(capacity):
        return xp.zeros_like(capacity), xp.full_like(capacity, 30.0)

    def stacked(melt_rate, capacity, drainage, rain, temperature, observed):
        step = _day_of_arrays(xp, melt_rate, capacity, drainage)
        weather = (rain, temperature) if is_jax(xp) else xp.stack([rain, temperature], 1)
        return xp.mean((outputs_of(xp, step, start(capacity), weather) - observed) ** 2)

    if not is_jax(xp):
        return stacked
    import jax

    def running(wrap):
        """The errors are added up as the days go by, so the flows are never stored."""

        def loss(melt_rate, capacity, drainage, rain, temperature, observed):
            day = _day_of_arrays(xp, melt_rate, capacity, drainage)

            def step(carry, row):
                stores, flow = day(carry[0], row[:2])
                return (stores, carry[1] + (flow - row[2]) ** 2), None

            first = start(capacity), xp.zeros_like(capacity)
            (_, errors), _ = jax.lax.scan(wrap(step), first, (rain, temperature, observed))
            return errors.sum() / observed.size

        return loss

    # Recomputing each day in the backward pass stores only the carries.
    recomputed = running(lambda step: jax.checkpoint(step, prevent_cse=False))
    return [stacked, running(lambda step: step), recomputed]


def inputs(rng, catchments, days):
    shape = (days, catchments)
    rain = rng.gamma(0.7, 12.0, shape) * (rng.random(shape) < 0.4)
    season = 11 * np.sin(2 * np.pi * np.arange(days) / 365.25)[:, None]
    temperature = rng.uniform(3, 8, catchments) + season + rng.normal(0, 3, shape)
    ranges = (1.5, 5), (60, 160), (0.005, 0.03)
    parameters = [rng.uniform(low, high, catchments) for low, high in ranges]
    return parameters, [rain, temperature, rng.gamma(2.0, 1.0, shape)]


WORKLOADS = [Workload("catchments", 2, (1000, 3650), inputs, ours, peer, ("jax",), peer_loops=True)]
