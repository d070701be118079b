"""Recursions in log space, where a state that cannot be reached has the score ``-inf``."""

import numpy as np
import pytest
from numpy import inf

import dualcast as dc
from dualcast.special import log_softmax, logsumexp

LN2 = np.log(2)
#: Each is ``log(sum(exp(rows), axis=0))``.
TOTALS = {
    "logaddexp": lambda rows: np.logaddexp(np.logaddexp(rows[0], rows[1]), rows[2]),
    "logaddexp2": lambda rows: np.logaddexp2.reduce(rows / LN2) * LN2,
    "reduce": np.logaddexp.reduce,
    "accumulate": lambda rows: np.logaddexp.accumulate(rows)[-1],
    "logsumexp": lambda rows: logsumexp(rows, axis=0),
    "weighted": lambda rows: logsumexp(rows - LN2, axis=0, b=2.0),
    "kernel": lambda rows: dc.broadcast(lambda a, b, c: np.logaddexp(np.logaddexp(a, b), c), *rows),
}
LABELS, MAY_SKIP = np.array([0, 1, 0, 2, 0]), np.array([False, False, False, True, False])
LOGITS = np.random.default_rng(0).normal(size=(4, 4))
BARRED = np.array([0, 0, 0, -inf])


def ctc(logits, total, scan):
    scores = log_softmax(logits + BARRED, axis=1)[:, LABELS]

    def step(alpha, score):
        padded = np.concatenate([[-inf, -inf], alpha])
        skipped = padded[:-2] + np.where(MAY_SKIP, 0, -inf)
        return total(np.stack([skipped, padded[1:-1], alpha])) + score, None

    alpha = scores[0] + np.array([0, 0, -inf, -inf, -inf])
    if scan:
        alpha = dc.scan(step, alpha, scores[1:])[0]
    else:
        for score in scores[1:]:
            alpha = step(alpha, score)[0]
    return -np.logaddexp(alpha[-1], alpha[-2])


def differences(f, x, h=1e-5):
    steps = h * np.eye(x.size).reshape(-1, *x.shape)
    return np.array([(f(x + step) - f(x - step)) / (2 * h) for step in steps])


@pytest.mark.parametrize("scan", [False, True])
@pytest.mark.parametrize("total", TOTALS.values(), ids=TOTALS)
def test_ctc_to_second_order(total, scan):
    loss = lambda logits: ctc(logits, total, scan)
    plain = lambda logits: ctc(logits, np.logaddexp.reduce, False)
    wrap = dc.jit if scan else lambda f: f
    for mode in ("reverse", "forward"):
        found = wrap(dc.grad(loss, mode=mode))(LOGITS)
        np.testing.assert_allclose(found.ravel(), differences(plain, LOGITS), atol=1e-8)
    curvature = differences(dc.grad(plain), LOGITS).reshape(16, 16)
    for hessian in (dc.hessian(loss), dc.jacobian(dc.grad(loss), mode="reverse")):
        np.testing.assert_allclose(wrap(hessian)(LOGITS).reshape(16, 16), curvature, atol=1e-8)


@pytest.mark.parametrize("end", [-inf, inf])
@pytest.mark.parametrize("ufunc", [np.logaddexp, np.logaddexp2])
def test_equal_infinities_share_the_slope_as_any_tie_does(ufunc, end):
    for wrap in (dc.jit, lambda f: f):
        slopes = wrap(dc.grad(lambda v: ufunc(*v)))(np.float32([end, end]))
        np.testing.assert_allclose(slopes, [0.5, 0.5], rtol=1e-6)
