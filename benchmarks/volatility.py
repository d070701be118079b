"""The implied volatility of examples/implied_volatility.py, with its slope in all five inputs.

All forms start Newton's method at the same point, and go on until the price is within the same
tolerance. Ours uses ``ndtr`` and an automatic vega. The peers get the cheaper ``erf``, vega in
closed form, and all that does not depend on the volatility taken out of the loop.
"""

import math
from dataclasses import replace

import numpy as np

from .operations import is_jax, is_torch
from .workload import Workload

TOLERANCE = 1e-10
#: The fewest steps that bring every option within the tolerance.
STEPS = 6
_BLOCK = 4000
_ROOT_TWO_PI = math.sqrt(2 * math.pi)


def ours():
    import dualcast as dc
    from dualcast.special import ndtr

    def mispricing(volatility, price, spot, strike, rate, expiry):
        spread = volatility * math.sqrt(expiry)
        d1 = (math.log(spot / strike) + rate * expiry) / spread + spread / 2
        return spot * ndtr(d1) - strike * math.exp(-rate * expiry) * ndtr(d1 - spread) - price

    def implied_volatility(price, spot, strike, rate, expiry):
        option = price, spot, strike, rate, expiry
        volatility = max(math.sqrt(2 * abs(math.log(spot / strike) / expiry + rate)), 0.1)
        for _ in range(100):
            miss, vega = dc.value_and_grad(mispricing)(volatility, *option)
            if abs(miss) <= TOLERANCE:
                break
            volatility -= miss / vega
        return dc.root(mispricing, volatility, *option)

    return lambda *options: np.sum(dc.broadcast(implied_volatility, *options))


def _ndtr_of(xp):
    """The library's quickest. No option here is far enough out for ``1 + erf`` to cancel."""
    if is_jax(xp):
        from jax.lax import erf
    else:
        erf = xp.erf if is_torch(xp) else np.vectorize(math.erf)
    return lambda x: 0.5 + 0.5 * erf(x * math.sqrt(0.5))


class _Calls:
    """Arrays of options."""

    def __init__(self, xp, price, spot, strike, rate, expiry):
        self.xp, self.price, self.spot, self.ndtr = xp, price, spot, _ndtr_of(xp)
        self.root_expiry, self.discounted = xp.sqrt(expiry), strike * xp.exp(-rate * expiry)
        self.moneyness = xp.log(spot / strike) + rate * expiry
        self.start = xp.sqrt(2 * xp.abs(self.moneyness) / expiry).clip(0.1)

    def miss_and_vega(self, volatility):
        spread = volatility * self.root_expiry
        d1 = self.moneyness / spread + spread / 2
        miss = self.spot * self.ndtr(d1) - self.discounted * self.ndtr(d1 - spread) - self.price
        return miss, self.spot * self.root_expiry / _ROOT_TWO_PI * self.xp.exp(-d1 * d1 / 2)

    def stepped(self, volatility):
        miss, vega = self.miss_and_vega(volatility)
        return volatility - miss / vega

    def unrolled(self):
        volatility = self.start
        for _ in range(STEPS):
            volatility = self.stepped(volatility)
        return volatility


def _until_converged(calls):
    import jax

    def step(state):
        volatility = state[0] - state[1] / state[2]
        return volatility, *calls.miss_and_vega(volatility)

    first = calls.start, *calls.miss_and_vega(calls.start)
    return jax.lax.while_loop(lambda state: abs(state[1]).max() > TOLERANCE, step, first)[0]


def _implicit(xp, solve, constant):
    """The solver is not differentiated. One more step, from the solution, has the right slope."""

    def loss(*options):
        volatility = solve(_Calls(xp, *map(constant, options)))
        miss, vega = _Calls(xp, *options).miss_and_vega(volatility)
        return (volatility - (miss - constant(miss)) / constant(vega)).sum()

    return loss


def _in_blocks(loss):
    """Value and gradient a block at a time: each stays in the cache, and stops when it is done."""
    import jax

    def forward(*options):
        blocks = [x.reshape(-1, math.gcd(len(x), _BLOCK)) for x in options]
        values, slopes = jax.lax.map(jax.value_and_grad(lambda xs: loss(*xs)), blocks)
        return values.sum(), slopes

    blocked = jax.custom_vjp(lambda *options: forward(*options)[0])
    blocked.defvjp(forward, lambda slopes, weight: tuple(weight * x.ravel() for x in slopes))
    return blocked


def peer(xp):
    def through_the_steps(*options):
        return _Calls(xp, *options).unrolled().sum()

    if xp is np:
        return through_the_steps
    if is_torch(xp):
        return _implicit(xp, _Calls.unrolled, xp.Tensor.detach)
    from jax.lax import stop_gradient

    looped, unrolled = (
        _implicit(xp, solve, stop_gradient) for solve in (_until_converged, _Calls.unrolled)
    )
    return [looped, _in_blocks(looped), unrolled, through_the_steps]


def inputs(rng, options):
    ranges = (90, 110), (80, 120), (0, 0.05), (0.5, 2)
    market = [rng.uniform(low, high, options) for low, high in ranges]
    price, _ = _Calls(np, 0, *market).miss_and_vega(rng.uniform(0.25, 0.6, options))
    return [price, *market], []


_VOLATILITY = Workload("volatility", 2, (1_000_000,), inputs, ours, peer, ("jax",), peer_loops=True)
WORKLOADS = [
    _VOLATILITY,
    replace(_VOLATILITY, name="volatility_torch", target=None, peers=("torch", "torch.compile")),
]
