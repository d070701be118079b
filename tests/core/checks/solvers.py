"""Functions of ``(a, b)``: some whose steps have the wrong slope, and some that look alike."""

import math

import numpy as np

import dualcast as dc

TABLE = np.linspace(0, 10, 5000)
ROUGH = np.random.default_rng(0).normal(size=5000)


def shortcut(a, b):
    if a == 0:  # here
        return b
    return b + a * b


def box_cox(a, b):
    if a != 0:  # here
        return (b**a - 1) / a
    return np.log(b)


def truth(a, b):
    return a * b if a else 0.0 * b  # here


def is_one(a):
    return a == 1  # here


def through_a_helper(a, b):
    return b if is_one(a) else b**a


def through_a_flag(a, b):
    linear = a == 1  # here
    c = 2 * b
    return c if linear else c**a


def _unless(linear, a, b):
    return b if linear else b**a  # here


def through_an_argument(a, b):
    return _unless(a == 1, a, b)  # here


def among(a, b):
    return b if a in (0, 1) else b * np.exp(a * (a - 1))  # here


def equal_rates(a, b):
    if a == b:  # here
        return np.exp(-a)
    return (np.exp(-a) - np.exp(-b)) / (b - a)


def three_ways(a, b):
    if a > 0:
        return np.expm1(a * b)
    if a < 0:  # here
        return -np.expm1(-a * b)
    return 0.0 * b


def of_a_length(a, b):
    length = np.hypot(a, 0 * b)
    return a * np.sin(length) / length if length > 0 else 0.0 * b  # here


def near_zero(a, b):
    if abs(a) < 1e-8:  # here
        return b
    return b * np.expm1(a) / a


def guarded_newton(a, b):
    if a == 0:  # here
        return 0.0 * b
    while abs(b * b - a) > 1e-14:  # which has no end for a negative a
        b = (b + a / b) / 2
    return b


def bisection(a, b):
    low, high = 0.0, b
    for _ in range(60):
        middle = (low + high) / 2
        if middle * middle < a:  # here
            low = middle
        else:
            high = middle
    return low


def short_bisection(a, b):
    low, high = 0.0, 10.0
    for _ in range(20):
        middle = (low + high) / 2
        low, high = (middle, high) if middle**3 < a else (low, middle)  # here
    return low * b


def skewed_bisection(a, b):
    low, high = 0.0, 10.0
    for _ in range(24):
        middle = low + (high - low) * (0.45 + a / 200)
        low, high = (middle, high) if middle**3 < a else (low, middle)  # here
    return low * b


def bisection_by_signs(a, b):
    low, high = 0.0, 8.0
    while high - low > 1e-10:
        middle = (low + high) / 2
        if np.sign(middle**2 - a) == np.sign(low**2 - a):  # here
            low = middle
        else:
            high = middle
    return middle + b


def bisection_by_products(a, b):
    low, high = 0.0, a + 1
    while high - low > 1e-6:
        middle = (low + high) / 2
        if (low**2 - a) * (middle**2 - a) <= 0:  # here
            high = middle
        else:
            low = middle
    return middle + b


def bisection_by_steps(a, b):
    for k in range(30):
        b = b - np.copysign(2.0 / 2**k, b * b - a)  # here
    return b


def bisection_by_where(a, b):
    low, high = 0.0, b
    for _ in range(50):
        middle = (low + high) / 2
        low = np.where(middle**2 < a, middle, low)  # here
        high = np.where(middle**2 < a, high, middle)  # here
    return low + 0.0


def golden_section(a, b):
    low, high, ratio = 0.0, 10.0, (5**0.5 - 1) / 2
    while high - low > 1e-7:
        left, right = high - ratio * (high - low), low + ratio * (high - low)
        if (left - a) ** 2 < (right - a) ** 2:  # here
            high = right
        else:
            low = left
    return (low + high) / 2 * b


def newton(a, b):
    while abs(b * b - a) > 1e-12:  # here
        b -= (b * b - a) / (2 * b)
    return b


def newton_with_a_break(a, b, tolerance=1e-10):
    for _ in range(50):
        miss = b * b - a
        if abs(miss) < tolerance:  # here
            break
        b -= miss / (2 * b)
    return b


def newton_with_two_tolerances(a, b, absolute=1e-14, relative=1e-10):
    while abs(b * b - a) > absolute + relative * abs(a):  # here
        b -= (b * b - a) / (2 * b)
    return b


def relative_newton(a, b):
    while abs(b * b - a) > 1e-10 * a:  # here
        b -= (b * b - a) / (2 * b)
    return b


def fixed_point(a, b):
    change = 1.0
    while change > 1e-12:  # here
        new = 0.5 * b + a
        change, b = abs(new - b), new
    return b


#: Each function, with a point where its steps have the wrong slope in ``a``, and the sign's words.
WRONG = [
    (shortcut, (0, 3), "equality"),
    (box_cox, (0, 3), "equality"),
    (truth, (0, 3), "equality"),
    (through_a_helper, (1, 3), "equality"),
    (through_a_flag, (1, 3), "equality"),
    (through_an_argument, (1, 3), "equality"),
    (among, (1, 3), "equality"),
    (equal_rates, (2, 2), "equality"),
    (guarded_newton, (0, 1), "equality"),
    (three_ways, (0, 3), "equality"),
    (of_a_length, (0, 3), "equality"),
    (relative_newton, (4e10, 2e5 + 2e-7), "tolerance"),
    (near_zero, (0, 3), "tolerance"),
    (bisection, (5, 10), "flips"),
    (bisection, (4, 8), "flips"),
    (short_bisection, (5, 1), "flips"),
    (skewed_bisection, (5, 1), "flips"),
    (bisection_by_signs, (5, 1), "flips"),
    (bisection_by_products, (5, 1), "flips"),
    (bisection_by_steps, (5, 4), "flips"),
    (bisection_by_where, (5, 9), "flips"),
    (golden_section, (3.3, 1), "flips"),
    (newton, (4, 2), "tolerance"),
    (newton, (2, math.sqrt(2)), "tolerance"),
    (newton_with_a_break, (4, 2), "tolerance"),
    (newton_with_two_tolerances, (4, 2), "tolerance"),
    (fixed_point, (1, 2), "tolerance"),
]


def dry_day(a, b):
    rain = a * b
    return 0.0 * a if rain == 0 else np.log(rain) * rain


def clamp(a, b):
    return max(a, 1e-9) + min(b, 2.0) + a / max(abs(b - 2), 1e-12) * 1e-12


def floor_by_if(a, b):
    if a < 1e-9:
        a = 1e-9
    return a + b


def dead_band(a, b):
    return b if abs(a - 1) < 1e-6 else a * b


def kept_off_zero(a, b):
    return b / (1e-8 if abs(a) < 1e-8 else a)


def threshold(a, b):
    return a * a if a >= b else a


def counter(a, b):
    count = 0.0
    while count != 4:
        a, count = a * b, count + 1
    return a


def selection(a, b):
    mask = a == 0
    return np.where(a == 0, b, b + a * b) + np.where(mask, 0.0, a) + (a == 0) * b


def sinc(a, b):
    return b if a == 0 else b * np.sin(a) / a


def cancelling(a, b):
    return b / 2 + a * b / 6 if a == 0 else b * (np.expm1(a) - a) / a**2


def guarded_power(a, b):
    return b if a == 0 else b + a**1.5


def checked(a, b):
    assert a == 1
    if b != 2:
        raise ValueError("b must be 2")
    return a * b


def emptied_store(a, b):
    store = a
    for _ in range(40):
        store -= min(store, b)
        if store == 0:
            a = a * 1.01
    return a


def damped(a, b):
    x, total = a, 0.0
    for _ in range(40):
        x *= -b
        total += x if x > 0 else 2 * x
    return total


def newton_that_steps_first(a, b):
    for _ in range(50):
        step = (b * b - a) / (2 * b)
        b -= step
        if abs(step) < 1e-12:
            break
    return b


def series(a, b):
    term, total, n = b, b, 0
    while abs(term) > 1e-15:
        n += 1
        term *= a / n
        total += term
    return total


def bisection_then_newton(a, b):
    return newton_that_steps_first(a, bisection(a, b))


def looked_up(a, b):
    low, high = 0, len(TABLE) - 1
    while high - low > 1:
        middle = (low + high) // 2
        if a < TABLE[middle]:
            high = middle
        else:
            low = middle
    return b * ROUGH[low] + (ROUGH[high] - ROUGH[low]) * (a - TABLE[low])


def unused_search(a, b):
    bisection(a, 10.0)
    return a * b


def stopped_comparison(a, b):
    return b if dc.stop_gradient(a) == 0 else b + a * b


def stopped_search(a, b):
    return a * dc.stop_gradient(bisection(a, b))


def cured(solver):
    return lambda a, b: dc.root(lambda x, a: x * x - a, solver(a, b), a)


#: Each function, with a point where nothing is wrong, and its slope in ``a`` there.
SOUND = [
    (dry_day, (2, 0), 0),
    (clamp, (0, 2), 1),
    (floor_by_if, (0, 2), 0),
    (dead_band, (1 + 1e-7, 3), 0),
    (kept_off_zero, (0, 3), 0),
    (threshold, (2, 2), 4),
    (counter, (1, 2), 16),
    (selection, (0, 3), 0),
    (sinc, (0, 3), 0),
    (cancelling, (0, 3), 0.5),
    (guarded_power, (0, 3), 0),
    (emptied_store, (2.5, 1), 1.01**38),
    (damped, (1, 0.5), -1),
    (newton, (4, 3), 0.25),
    (newton, (4, 2.0000001), 0.25),
    (newton_with_a_break, (2, 100), 0.5 / 2**0.5),
    (newton_with_two_tolerances, (4, 3), 0.25),
    (newton_that_steps_first, (4, 2), 0.25),
    (fixed_point, (1, 0), 2),
    (series, (1, 1), math.e),
    (bisection_then_newton, (4, 10), 0.25),
    (looked_up, (3.3333, 1), ROUGH[1667] - ROUGH[1666]),
    (unused_search, (5, 3), 3),
    (stopped_search, (4, 10), 2),
    (stopped_comparison, (0, 3), 0),
    (cured(newton), (4, 2), 0.25),
    (cured(bisection), (5, 10), 0.5 / 5**0.5),
]
