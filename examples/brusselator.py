"""A reaction with diffusion along a line, as it might be found: plain NumPy, and a loop.

It is the Brusselator, with the constants that are usual when it is used to test stiff solvers.
Nothing here knows about dualcast.
"""

import math

import numpy as np

FEED, REMOVAL, DIFFUSION = 1.0, 3.0, 0.02


def reaction(u, v):
    conversion = u * u * v - REMOVAL * u
    return FEED - u + conversion, -conversion


def rhs(t, y):
    """The rates of change. The two concentrations of each cell lie side by side in ``y``."""
    n = len(y)
    exchange = DIFFUSION * (n // 2 + 1) ** 2
    dy = np.zeros(n)
    for i in range(0, n, 2):
        u, v = y[i], y[i + 1]
        u_left, v_left = (y[i - 2], y[i - 1]) if i > 0 else (FEED, REMOVAL)
        u_right, v_right = (y[i + 2], y[i + 3]) if i < n - 2 else (FEED, REMOVAL)
        du, dv = reaction(u, v)
        dy[i] = du + exchange * (u_left - 2 * u + u_right)
        dy[i + 1] = dv + exchange * (v_left - 2 * v + v_right)
    return dy


def initial_state(n):
    y = np.full(n, REMOVAL)
    for cell in range(n // 2):
        y[2 * cell] = FEED + math.sin(2 * math.pi * (cell + 1) / (n // 2 + 1))
    return y
