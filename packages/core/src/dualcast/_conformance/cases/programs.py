"""Programs as users write them: lifted kernels, transforms, control flow, state and draws."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from dualcast._base.errors import PerformanceWarning
from dualcast._conformance.case import Array, CaseGroup, DeviceUnderTest, compare
from dualcast._conformance.program_checks import check_program, raises
from dualcast._conformance.samples import values
from dualcast._engine.state.cells import Parameter, State
from dualcast._modules.module import Module
from dualcast._modules.random import distributions, streams
from dualcast._transforms.broadcast.broadcast import broadcast
from dualcast._transforms.derivatives.grad import grad, hessian, jacobian, jvp, value_and_grad
from dualcast._transforms.jit.jit import jit
from dualcast._transforms.rules.custom_rules import custom_jvp, custom_vjp
from dualcast._transforms.rules.scalar_rules import scalar_rule

_KERNELS, _TRANSFORMS = CaseGroup("broadcast"), CaseGroup("transforms")


def floats(*shape: int, seed: int = 0) -> Array:
    return values(np.float32, *shape, seed=seed)


def fused(f: Any) -> Any:
    return lambda *args: broadcast(f, *args, strategy="fused")


def _branchy(a: Any, b: Any) -> Any:
    if a > 1:
        return 1
    if b > 0 and a < b:
        return np.log(b) * a
    return np.exp(a) if a * b < 0.2 else max(a, b * b)


@_KERNELS.case(quick=True)
def branches(target: DeviceUnderTest) -> None:
    program = lambda on, a, b: on.broadcast(_branchy, a, b)
    check_program(target, program, floats(5, 1), floats(7), eager=True, second_order=True)


def _shrinking(x: Any, rate: Any) -> Any:
    """Each element takes its own number of trips, in two nested loops."""
    size, total = 4 * x * x, x
    while size > 0.3:
        size = size * (0.5 + 0.1 * np.sin(rate))
        if size > 5:
            continue
        rest = size
        while rest > 1:
            rest -= 0.7
        total = total * 0.5 + rest
        if total > 1.2:
            break
    return total


@_KERNELS.case(quick=True)
def loops(target: DeviceUnderTest) -> None:
    check_program(target, lambda on, x, r: on.broadcast(_shrinking, x, r), floats(19), floats())


@_KERNELS.case()
def loops_float64(target: DeviceUnderTest) -> None:
    program = lambda on, x, r: on.broadcast(_shrinking, x, r)
    check_program(target, program, values(float, 3, 4), values(float, 4), second_order=True)


def _collatz(n: Any) -> Any:
    steps, peak = 0, n
    while n != 1:
        n = n // 2 if n % 2 == 0 else 3 * n + 1
        steps, peak = steps + 1, max(peak, n)
    return steps, peak


@_KERNELS.case()
def integer_loops(target: DeviceUnderTest) -> None:
    starts = np.arange(1, 301)
    found = fused(_collatz)(target.put(starts))
    for what, out, expected in zip(("steps", "peak"), found, zip(*map(_collatz, starts))):
        target.expect(what, out, expected, np.int64)


@_KERNELS.case(quick=True)
def tables(target: DeviceUnderTest) -> None:
    def program(on: Any, x: Any, table: Any) -> Any:
        def lookup(v: Any) -> Any:
            i = int(abs(v) * 4)
            return table[i] * v + table[-1 - i] if i < len(table) else v

        return on.broadcast(lookup, x)

    check_program(target, program, floats(21), floats(5))


def _guarded(x: Any) -> Any:
    if x > 2:
        raise OverflowError("too large")
    if x <= 0:
        raise ValueError("too small")
    return np.log(x) if x != 1 else x


@_KERNELS.case(quick=True)
def raising(target: DeviceUnderTest) -> None:
    """The first element that fails is named, and the next call knows nothing of it."""
    good = np.linspace(0.5, 2, 300, dtype=np.float32)
    for f in (fused(_guarded), jit(fused(_guarded))):
        for bad, kind in ((3, OverflowError), (-1, ValueError)):
            x = good.copy()
            x[[270, 299]] = bad
            raises(kind, "270", f, target.put(x))
        target.expect("after an error, the result", f(target.put(good)), np.log(good))
    pick, x = jit(lambda x, i: x[i]), target.put(good)
    raises(IndexError, "300", pick, x, target.put(np.array([0, 300])))
    target.expect("after an error, indexing", pick(x, target.put(np.array([0, -1]))), [0.5, 2])


def _careful(x: Any) -> Any:
    if x <= 0:
        return -x
    root = np.sqrt(x)
    if not root > 0:
        raise ValueError("no root")
    while x < 8:  # endless for the elements that have returned
        x = x * 2
    return x + root


@_KERNELS.case(quick=True)
def untaken_branches(target: DeviceUnderTest) -> None:
    """Untaken branches give no NaN, no error and no endless loop."""
    x = target.put(np.array([-4, 0, 1, 4, 16], np.float32))
    value, slope = jit(value_and_grad(lambda x: np.sum(fused(_careful)(x))))(x)
    target.expect("the value", value, 43)
    target.expect("the gradient", slope, [-1, -1, 8.5, 2.25, 1.125])


@_KERNELS.case()
def custom_rules(target: DeviceUnderTest) -> None:
    """Each declares a slope of 3 for a square, so a path that bypasses it shows."""
    by_partials = scalar_rule(lambda y, x: 3.0)(lambda x: x * x)
    by_jvp, by_vjp = custom_jvp(lambda x: x * x), custom_vjp(lambda x: x * x)
    by_jvp.defjvp(lambda xs, ts: (xs[0] * xs[0], 3 * ts[0]))
    by_vjp.defvjp(lambda x: (x * x, None), lambda _, g: (3 * g,))
    rules = [by_partials, by_jvp, by_vjp]

    def slopes(x: Any) -> list[Any]:
        functions = [*rules, *map(fused, rules)]
        reverse = [grad(lambda x, f=f: np.sum(f(x)))(x) for f in functions]
        return reverse + [jvp(f, (x,), (np.ones_like(x),))[1] for f in functions]

    for slope in jit(slopes)(target.put(floats(9))):
        target.expect("the slope of a custom rule", slope, np.full(9, 3))


@_KERNELS.case()
def opaque_rule(target: DeviceUnderTest) -> None:
    """Its body runs on the host, and its result comes back to the device."""
    opaque = scalar_rule(lambda y, x: 2 * x)(lambda x: np.square(np.array(x.tolist(), x.dtype)))
    x = floats(9)
    with warnings.catch_warnings(action="ignore", category=PerformanceWarning):
        value, slope = value_and_grad(lambda x: np.sum(opaque(x)))(target.put(x))
    target.expect("the value", value, np.sum(x * x))
    target.expect("the gradient", slope, 2 * x)


@_TRANSFORMS.case(quick=True)
def eager(target: DeviceUnderTest) -> None:
    program = lambda on, x, w, b: np.tanh(x @ w + b)[::-1, 1:].sum(0)
    check_program(target, program, floats(4, 3), floats(3, 5), floats(5), eager=True)


def _normalised(on: Any, x: Any, gain: Any) -> Any:
    centred = x - x.mean(-1, keepdims=True)
    scores = centred / np.sqrt(np.mean(centred**2, -1, keepdims=True) + 0.1) * gain
    weights = np.exp(scores - scores.max(0))
    return weights / weights.sum(0)


@_TRANSFORMS.case()
def normalisation(target: DeviceUnderTest) -> None:
    check_program(target, _normalised, floats(4, 6), floats(6))


@_TRANSFORMS.case()
def softmax(target: DeviceUnderTest) -> None:
    def program(on: Any, x: Any, gain: Any) -> Any:
        weights = np.exp(x * gain - x.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True)

    check_program(target, program, floats(2, 3, 75), floats(75, seed=1))


@_TRANSFORMS.case()
def convolution(target: DeviceUnderTest) -> None:
    def program(on: Any, image: Any, weight: Any) -> Any:
        patches = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1), (3, 2))
        return np.maximum(patches[::2].reshape(-1, 6) @ weight, 0.1)

    check_program(target, program, floats(5, 4), floats(6, 2))


@_TRANSFORMS.case()
def assignment(target: DeviceUnderTest) -> None:
    def program(on: Any, x: Any) -> Any:
        y = x * 2
        y[1:3, ::2] += x[0, :3] * x[3, 2:]
        y[[3, 0, 3], 1] = np.sort(x[:3, 4])
        return np.cumsum(y, 1)

    check_program(target, program, floats(4, 5))


@_TRANSFORMS.case()
def second_order(target: DeviceUnderTest) -> None:
    x = floats(4)
    f = lambda x: np.sum(x**3) + x[0] * x[2]
    expected = np.diag(6 * x)
    expected[0, 2] = expected[2, 0] = 1
    twice_reverse = jacobian(grad(f), mode="reverse")
    found = jit(lambda x: (hessian(f)(x), twice_reverse(x)))(target.put(x))
    for what, out in zip(("the Hessian", "reverse over reverse mode"), found):
        target.expect(what, out, expected)


@_TRANSFORMS.case()
def vmap(target: DeviceUnderTest) -> None:
    def program(on: Any, x: Any, w: Any) -> Any:
        def of_row(row: Any) -> Any:
            chosen = on.cond(row[0] > 0, lambda: row * row, lambda: -row)
            return chosen @ w * row[np.argmax(row)]

        return on.vmap(of_row)(x)

    check_program(target, program, floats(6, 3), floats(3, 2))


@_TRANSFORMS.case(quick=True)
def scan(target: DeviceUnderTest) -> None:
    def program(on: Any, h: Any, xs: Any, w: Any) -> Any:
        def step(h: Any, x: Any) -> Any:
            h = np.tanh(h @ w + x)
            return h, h * x

        last, ys = on.scan(step, h, xs, reverse=True)
        return ys + last

    check_program(target, program, floats(2, 3), floats(4, 2, 3), floats(3, 3))


@_TRANSFORMS.case()
def ensemble(target: DeviceUnderTest) -> None:
    def program(on: Any, start: Any, xs: Any) -> Any:
        def step(carry: Any, x: Any) -> Any:
            level = np.tanh(carry[0] * start + x) + carry[1] / 2
            return (level, carry[0]), level

        return on.scan(step, (start, start), xs)[1]

    check_program(target, program, floats(37), floats(5, 37, seed=1))


@_TRANSFORMS.case()
def cond_and_while_loop(target: DeviceUnderTest) -> None:
    def program(on: Any, x: Any) -> Any:
        halved = on.checkpoint(lambda v: v * 0.5 + 0.01)
        small = on.while_loop(lambda v: np.sum(v * v) > 0.2, halved, x)
        return sum(on.cond(np.sum(x) * side > 0, np.square, np.negative, small) for side in (1, -1))

    check_program(target, program, floats(5))


@_TRANSFORMS.case(quick=True)
def writes_in_a_loop(target: DeviceUnderTest) -> None:
    """Rows, elements and windows at run-time positions, also under a branch."""

    def program(on: Any, x: Any) -> Any:
        def scaled(u: Any, t: Any) -> Any:
            u = u.copy()
            u[t, np.argmax(x[t])] *= 2
            return u

        def step(u: Any, t: Any) -> Any:
            u = u.copy()
            u[t] += 0.5 * np.sum(u[t - 1 : t + 1], 0)
            return on.cond(x[t, 0] > 0, scaled, lambda u, t: u, u, t), None

        return on.scan(step, x, np.arange(1, 6))[0]

    check_program(target, program, floats(6, 4))


class _Leaky(Module):
    def __init__(self) -> None:
        self.gain, self.level = Parameter(np.ones(2, np.float32)), State(np.zeros(2, np.float32))

    def forward(self, x: Any) -> Any:
        self.level.value = 0.5 * self.level.value + self.gain * x
        return self.level.value


@_TRANSFORMS.case(quick=True)
def state(target: DeviceUnderTest) -> None:
    """Two training steps, after which the cells are still on the device."""
    for mode in ("reverse", "forward"):
        x, model = target.put(np.array([1, 2], np.float32)), _Leaky().to(target.name)

        @jit
        def step(model: _Leaky, x: Any, mode: Any) -> None:
            slopes = grad(lambda m: np.sum(m(x) + m(x)), mode=mode)(model)
            model.gain.value = model.gain - 0.25 * slopes["gain"]

        for gain, level in [([0.375, -0.25], [1.5, 3]), ([-0.25, -1.5], [0.9375, 0])]:
            step(model, x, mode)
            target.expect(f"in {mode} mode, the parameter", model.gain.value, gain)
            target.expect(f"in {mode} mode, the state", model.level.value, level)


def _hashed(bits: Array) -> Array:
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def _words(seed: int, draw: int, count: int) -> Array:
    """The random bits of a draw, as every backend must give them."""
    golden = np.uint64(0x9E3779B97F4A7C15)
    stream = _hashed(_hashed(_hashed(np.uint64(seed))) + np.uint64(draw) * golden)
    return _hashed(stream + np.arange(count, dtype=np.uint64) * golden)


@_TRANSFORMS.case(quick=True)
def random_draws(target: DeviceUnderTest) -> None:
    def draws(x: Any) -> list[Any]:
        uniform, normal = (
            f(300, dtype=x.dtype) for f in (distributions.uniform, distributions.normal)
        )
        return [x + uniform, x + normal, x.astype(np.int64) + distributions.integers(300, -5, 1000)]

    def unit(words: Array) -> Array:
        return (words >> 40) / 2**24

    target.require(np.uint64)
    compiled, x = jit(draws), target.put(np.zeros(300, np.float32))
    streams.seed(2024)
    for first in (0, 3):
        uniform, normal, integers = map(target.get, compiled(x))
        words = [_words(2024, first + i, 300) for i in range(3)]
        gaussian = np.sqrt(-2 * np.log1p(-unit(words[1])))
        gaussian *= np.cos(2 * np.pi * unit(_hashed(words[1])))
        compare("uniform", uniform, unit(words[0]).astype(np.float32))
        compare("normal", normal, gaussian.astype(np.float32), 1e-5)
        compare("integers", integers, (words[2] % 1005).astype(np.int64) - 5)


CASES = [*_KERNELS, *_TRANSFORMS]
