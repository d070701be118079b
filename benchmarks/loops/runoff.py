"""Snow, soil and two reservoirs: the mean squared error of the discharge."""

import numpy as np

from ..loop_workload import loop_workload, with_each_scan


def plain(p, rain, temp, pet, obs):
    tt, cfmax, fc, lp, beta, perc, k1, k2 = p
    snow, soil, upper, lower = 0.0, 100.0, 5.0, 20.0
    q = np.zeros(len(rain))
    for t in range(len(rain)):
        if temp[t] < tt:
            snow += rain[t]
            water = 0.0
        else:
            melt = min(cfmax * (temp[t] - tt), snow)
            snow -= melt
            water = rain[t] + melt
        recharge = water * (soil / fc) ** beta
        soil += water - recharge
        if soil > fc:
            recharge += soil - fc
            soil = fc
        if soil < lp * fc:
            soil -= pet[t] * soil / (lp * fc)
        else:
            soil -= pet[t]
        upper += recharge
        down = min(perc, upper)
        upper -= down
        lower += down
        q[t] = k1 * upper + k2 * lower
        upper -= k1 * upper
        lower -= k2 * lower
    return np.mean((q - obs) ** 2)


def transcribed(dc, p, rain, temp, pet, obs):
    tt, cfmax, fc, lp, beta, perc, k1, k2 = p

    def freeze(snow, t):
        return snow + rain[t], 0.0

    def thaw(snow, t):
        melt = np.minimum(cfmax * (temp[t] - tt), snow)
        return snow - melt, rain[t] + melt

    def day(state, t):
        snow, soil, upper, lower, q = state
        q = q.copy()
        snow, water = dc.cond(temp[t] < tt, freeze, thaw, snow, t)
        recharge = water * (soil / fc) ** beta
        soil += water - recharge
        recharge, soil = dc.cond(
            soil > fc, lambda r, s: (r + (s - fc), fc), lambda r, s: (r, s), recharge, soil
        )
        soil = dc.cond(
            soil < lp * fc, lambda s: s - pet[t] * s / (lp * fc), lambda s: s - pet[t], soil
        )
        upper += recharge
        down = np.minimum(perc, upper)
        upper -= down
        lower += down
        q[t] = k1 * upper + k2 * lower
        upper -= k1 * upper
        lower -= k2 * lower
        return (snow, soil, upper, lower, q), None

    start = 0.0, 100.0, 5.0, 20.0, np.zeros(len(rain))
    (*_, q), _ = dc.scan(day, start, np.arange(len(rain)))
    return np.mean((q - obs) ** 2)


def rewritten(xp, scan, p, rain, temp, pet, obs):
    tt, cfmax, fc, lp, beta, perc, k1, k2 = p

    def day(state, weather):
        (snow, soil, upper, lower), (rain, temp, pet) = state, weather
        cold = temp < tt
        melt = xp.where(cold, 0.0, xp.minimum(cfmax * (temp - tt), snow))
        snow, water = xp.where(cold, snow + rain, snow - melt), xp.where(cold, 0.0, rain + melt)
        recharge = water * (soil / fc) ** beta
        soil = soil + (water - recharge)
        recharge = xp.where(soil > fc, recharge + (soil - fc), recharge)
        soil = xp.where(soil > fc, fc, soil)
        soil = soil - xp.where(soil < lp * fc, pet * soil / (lp * fc), pet)
        upper = upper + recharge
        down = xp.minimum(perc, upper)
        upper, lower = upper - down, lower + down
        return (snow, soil, upper - k1 * upper, lower - k2 * lower), k1 * upper + k2 * lower

    return xp.mean((scan(day, (0.0, 100.0, 5.0, 20.0), (rain, temp, pet))[1] - obs) ** 2)


def inputs(rng, days):
    season = np.sin(np.arange(days) * 2 * np.pi / 365.25)
    rain = rng.exponential(8, days) * (rng.random(days) < 0.4)
    temp = 6 + 10 * season + 3 * rng.standard_normal(days)
    p = np.array([0.5, 3.0, 150.0, 0.7, 2.2, 1.5, 0.2, 0.03])
    return [p], [rain, temp, 1.6 + 1.4 * season, 4 * rng.random(days)]


_PEER = with_each_scan(rewritten)
WORKLOAD = loop_workload("runoff", None, (10_000,), inputs, plain, transcribed, _PEER)
