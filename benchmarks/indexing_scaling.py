"""Whether a step costs what it touches, and not what the whole array would."""

from functools import partial

import numpy as np

from .costs import MOST_GROWTH, alone, best_time, cost_of
from .indexing_programs import LOOPS, TRANSFORMS, UNROLLED, WIDTH, compiled_loop, loop_inputs

_ELEMENTS = 1000, 100_000, 10_000_000
#: Of a trip's time, from the smallest array to any other.
_MOST_SLOWDOWN = 2
#: A loop is lengthened until its trips take so many seconds, or it has so many.
_ENOUGH_SECONDS, _MOST_TRIPS = 0.05, 10_000_000
#: A smaller peak counts as this, since the allocator's own moves are as large.
_LEAST_MEGABYTES = 4
#: Of the matrix, and of the shorter of the two unrolled loops.
_SIDE, _STEPS = 2000, 50
#: What an unrolled step may add to time and to memory, as a share of one copy of the matrix.
_MOST_SHARE = 0.1


def _whole(trips):
    return WIDTH * max(1, round(trips / WIDTH))


def slope(seconds_of):
    """A trip's time, from the shortest loop and one long enough to outweigh what is paid once."""
    once, trips = seconds_of(WIDTH), 4 * WIDTH
    enough = max(_ENOUGH_SECONDS, once)
    while (added := seconds_of(trips) - once) < enough and trips < _MOST_TRIPS:
        factor = min(1.5 * enough / max(added, 1e-9), 100)
        trips = min(_whole(trips * factor), _MOST_TRIPS)
    return added / (trips - WIDTH)


def trip_times(loop, transform, sizes):
    def seconds_of(elements, trips):
        function = compiled_loop(loop, transform)  # one for all sizes would warn that it retraces
        return best_time(partial(function, *loop_inputs(transform, elements, trips)), calls=3)

    return [slope(partial(seconds_of, elements)) for elements in sizes]


def loop_cost(loop, transform, elements, trips):
    function = compiled_loop(loop, transform)
    function(*loop_inputs(transform, elements, 4 * WIDTH))  # loads the compiler
    return cost_of(partial(function, *loop_inputs(transform, elements, trips)))


def _growths(short, long):
    least = 0, _LEAST_MEGABYTES
    return np.maximum(long, least) / np.maximum(short, least)


def loop_row(loop, transform, sizes=_ELEMENTS):
    times = alone(trip_times, loop, transform, sizes)
    trips = _whole(min(_ENOUGH_SECONDS / times[0], _MOST_TRIPS / 10))
    growths = _growths(*(alone(loop_cost, loop, transform, sizes[0], n * trips) for n in (1, 10)))
    met = max(times) <= _MOST_SLOWDOWN * times[0] and max(growths) <= MOST_GROWTH
    figures = "".join(f"{1e9 * seconds:12,.1f}" for seconds in times)
    figures += f"{trips:12,}{growths[0]:7.1f}x{growths[1]:7.1f}x"
    return f"{loop:9}{transform:9}{figures}  {'met' if met else 'missed'}"


def print_loops():
    print(
        "\nNanoseconds a trip, by the elements of the array that it writes to (at most "
        f"{_MOST_SLOWDOWN}x the first).\nThen the growth with ten times the trips (at most "
        f"{MOST_GROWTH}x). vmap is of the gradient, over two.\n"
    )
    sizes = "".join(f"{n:12,}" for n in _ELEMENTS)
    print(f"{'loop':18}{sizes}{'trips':>12}{'time':>8}{'memory':>8}")
    for loop in LOOPS:
        for transform in TRANSFORMS:
            print(loop_row(loop, transform), flush=True)


def unrolled_cost(name, compiled, side, steps):
    import dualcast as dc

    gradient, m = dc.grad(UNROLLED[name]), np.random.default_rng(0).random((side, side))
    gradient = dc.jit(gradient) if compiled else gradient
    gradient(m[:4, :4].copy(), 4)
    return cost_of(partial(gradient, m, steps))


def unrolled_row(name, compiled, side=_SIDE, steps=_STEPS):
    m = np.ones((side, side))
    copy = np.array([best_time(m.copy), m.nbytes / 2**20])
    short = np.array(alone(unrolled_cost, name, compiled, side, steps))
    start = f"{name:9}{'jit' if compiled else 'tape':9}{1e3 * short[0]:8.1f}{short[1]:8.0f}"
    if short[1] > steps * copy[1] / 4:
        return f"{start}  missed: it keeps many copies, so more steps might not fit"
    long = np.array(alone(unrolled_cost, name, compiled, side, 10 * steps))
    growths, shares = _growths(short, long), np.maximum(long - short, 0) / (9 * steps) / copy
    met = max(growths) <= MOST_GROWTH and max(shares) <= _MOST_SHARE
    figures = f"{growths[0]:7.1f}x{growths[1]:7.1f}x{shares[0]:12.2%}{shares[1]:14.2%}"
    return f"{start}{figures}  {'met' if met else 'missed'}"


def print_unrolled():
    print(
        f"\nThe gradient of {_STEPS} steps of a Python loop on the diagonal of a {_SIDE}x{_SIDE} "
        f"matrix.\nThen the growth with ten times the steps (at most {MOST_GROWTH}x), and what a "
        f"step adds, as a share of\none copy of the matrix (at most {_MOST_SHARE:.0%}).\n"
    )
    shares = f"{'added time':>12}{'added memory':>14}"
    print(f"{'steps':18}{'ms':>8}{'MiB':>8}{'time':>8}{'memory':>8}{shares}")
    for name in UNROLLED:
        for compiled in (False, True):
            print(unrolled_row(name, compiled), flush=True)
