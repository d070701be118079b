"""The implied volatility and the Greeks of a million call options, in one fused kernel.

Newton's method is an ordinary ``while`` loop for one option, and every derivative is automatic.
From a warm start the loop takes no step, so its result does not depend on the price at all.
``dc.root`` gives it the derivative that the equation implies, however it was found.

The options are synthetic, priced at known volatilities, and the results are checked against the
closed forms of the Black-Scholes model.
"""

import argparse
import math
import time

import numpy as np
from scipy.special import ndtr

import dualcast as dc


def call_price(volatility, spot, strike, rate, expiry):
    spread = volatility * math.sqrt(expiry)
    d1 = (math.log(spot / strike) + rate * expiry) / spread + spread / 2
    return spot * ndtr(d1) - strike * math.exp(-rate * expiry) * ndtr(d1 - spread)


def mispricing(volatility, price, *market):
    return call_price(volatility, *market) - price


def newton(price, volatility, *market):
    for _ in range(100):
        miss, vega = dc.value_and_grad(mispricing)(volatility, price, *market)
        if abs(miss) < 1e-11:
            return volatility
        volatility -= miss / vega
    raise ValueError(f"no volatility gives the price {price}")


def implied(price, start, *market):
    return dc.root(mispricing, newton(price, start, *market), price, *market)


@dc.elementwise(strategy="fused")
def analyse(price, start, *market):
    volatility, slope = dc.value_and_grad(implied)(price, start, *market)
    vega, delta, rho, decay = dc.grad(call_price, (0, 1, 3, 4))(volatility, *market)
    return {
        "volatility": volatility,
        "delta": delta,
        "gamma": dc.grad(dc.grad(call_price, 1), 1)(volatility, *market),
        "vega": vega,
        "theta": -decay,
        "rho": rho,
        "d volatility / d price": slope,
        "d2 volatility / d price2": dc.grad(dc.grad(implied))(price, volatility, *market),
    }


def closed_forms(volatility, spot, strike, rate, expiry):
    """The price, and all that ``analyse`` finds from it."""
    spread = volatility * np.sqrt(expiry)
    d1 = (np.log(spot / strike) + rate * expiry) / spread + spread / 2
    d2, density = d1 - spread, np.exp(-d1 * d1 / 2) / np.sqrt(2 * np.pi)
    bond, vega = strike * np.exp(-rate * expiry) * ndtr(d2), spot * density * np.sqrt(expiry)
    return spot * ndtr(d1) - bond, {
        "volatility": volatility,
        "delta": ndtr(d1),
        "gamma": density / (spot * spread),
        "vega": vega,
        "theta": -vega * volatility / (2 * expiry) - rate * bond,
        "rho": expiry * bond,
        "d volatility / d price": 1 / vega,
        "d2 volatility / d price2": -d1 * d2 / (volatility * vega**2),
    }


def cold_start(spot, strike, rate, expiry):
    """Where the price is steepest in the volatility. From there, Newton's method converges."""
    return np.maximum(np.sqrt(2 * abs(np.log(spot / strike) / expiry + rate)), 0.1)


def timed(label, *options):
    start = time.perf_counter()
    results = analyse(*options)
    print(f"{label:26}{time.perf_counter() - start:8.3f} s")
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--options", type=int, default=1_000_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    ranges = (0.2, 0.6), (90, 110), (80, 120), (0, 0.05), (0.25, 2)
    truth, *market = (rng.uniform(low, high, options.options) for low, high in ranges)
    price, exact = closed_forms(truth, *market)
    start = cold_start(*market)

    plan = dc.explain(analyse, price, start, *market)
    print(f"{options.options} synthetic options, {plan.strategy}")
    timed("first call, compiling", price, start, *market)
    cold = timed("cold start", price, start, *market)
    warm = timed("warm start", price, cold["volatility"], *market)

    print(f"\n{'worst error, over the largest value':36}{'cold':>9}{'warm':>9}")
    for name, right in exact.items():
        errors = [abs(found[name] - right).max() / abs(right).max() for found in (cold, warm)]
        print(f"{name:36}{errors[0]:9.1e}{errors[1]:9.1e}")

    try:
        dc.broadcast(dc.grad(newton), price, cold["volatility"], *market)
    except dc.StrictError as error:
        print(f"\nwithout root, a warm start raises: {error.cause}")


if __name__ == "__main__":
    main()
