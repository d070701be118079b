"""What the conformance suite leaves out, and only a real GPU can settle. It needs no pytest.

tools/gpu_check.py runs this.
"""

import os
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

os.environ["CUPY_TF32"] = "1"  # this must not reach our products

import cupy
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import dualcast as dc

X = np.random.default_rng(0).standard_normal((130, 96)).astype(np.float32)
slope = dc.jit(dc.grad(lambda x: np.sum(x * x)))


def subnormal_numbers_and_signed_zeros():
    x = np.array([1e-40, -1e-45, -0.0, 0.0], np.float32)
    found = dc.jit(lambda x, y: (x * y, x * y + y * 0))(*dc.to_device((x, x * 0 + 3), "cupy"))
    for ours, theirs in zip(found, (x * 3, x * 3 + 0)):
        assert_array_equal(ours.get().view(np.uint32), theirs.view(np.uint32))


def products_have_all_their_digits():
    x = dc.to_device(X, "cupy")
    for view in (lambda x: x, lambda x: x[1:, 3:].T, lambda x: x.reshape(2, 65, 96)[:, 1:]):
        wide = view(X).astype(np.float64)
        found = dc.jit(lambda a: a @ a.mT)(view(x)).get()
        assert_allclose(found, wide @ wide.mT, atol=3e-4)  # TF32 would be out by 1e-2


def views_of_cupys_arrays():
    x = dc.to_device(X, "cupy")
    for key in (np.s_[::-1, 5::3], np.s_[7, 9], np.s_[3:3], np.s_[None, :, 2]):
        assert_array_equal(slope(x[key]).get(), 2 * X[key])


def a_misaligned_array():
    raw = dc.to_device(np.frombuffer(b"\0" + X.tobytes(), np.uint8), "cupy")
    assert_array_equal(slope(cupy.ndarray(X.shape, X.dtype, raw.data + 1)).get(), 2 * X)


def in_order_with_cupys_work_on_a_stream():
    expected = X * 2.0**40
    for _ in range(2):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            x = dc.to_device(X, "cupy")
            for _ in range(20):
                x = slope(x + x)
            stream.synchronize()
            assert_array_equal(x.get(), expected)


def cupys_arrays_and_ufuncs_meet_traced_ones():
    x = dc.to_device(X, "cupy")
    found = dc.grad(lambda t: np.sum(x * cupy.sin(t)))(x)
    assert_allclose(found.get(), X * np.cos(X), atol=1e-5)


def every_card():
    for index in range(cupy.cuda.runtime.getDeviceCount()):
        found = dc.jit(lambda x: x.T @ x + 1)(dc.to_device(X, f"cupy:{index}"))
        assert (found.device.id, cupy.cuda.runtime.getDevice()) == (index, 0)
        assert_allclose(dc.to_numpy(found), X.T @ X + 1, atol=1e-3)


def rows_that_span_several_warps():
    def loss(x, gain):
        centred = x - x.mean(-1, keepdims=True)
        weights = np.exp(centred * gain - centred.max(-1, keepdims=True))
        return np.sum((weights / weights.sum(-1, keepdims=True)) ** 2)

    slopes, rng = dc.grad(loss, (0, 1)), np.random.default_rng(0)
    for shape in (301, 5), (19, 500), (7, 1030):
        args = rng.standard_normal(shape), rng.standard_normal(shape[1])
        found = dc.to_numpy(dc.jit(slopes)(*dc.to_device(args, "cupy")))
        for ours, theirs in zip(found, slopes(*args)):
            assert_allclose(ours, theirs, rtol=1e-9, atol=1e-14)


def replays_follow_new_arrays():
    def slopes(w, x):
        return dc.grad(lambda w, x: np.sum(np.tanh(x @ w).var(0) @ w.T), (0, 1))(w, x)

    jitted, rng = dc.jit(slopes), np.random.default_rng(0)
    for rows in (5, 300):
        calls = [(rng.random((96, 7)) / 50, rng.random((rows, 96))) for _ in range(4)]
        found = [jitted(*dc.to_device(args, "cupy")) for args in calls]
        for args, results in zip(calls, dc.to_numpy(found)):
            for ours, theirs in zip(results, slopes(*args)):
                assert_allclose(ours, theirs, rtol=1e-8, atol=1e-13)


def replays_from_new_threads():
    centred = dc.jit(lambda x: (x - x.mean(0)) @ x.T / x.std())

    def work(scale):
        with cupy.cuda.Stream(non_blocking=True):
            return dc.to_numpy(dc.synchronize(centred(dc.to_device(X * scale, "cupy"))))

    with ThreadPoolExecutor(4) as pool:
        for scale, found in enumerate(pool.map(work, range(1, 13)), 1):
            assert_allclose(found / scale, (X - X.mean(0)) @ X.T / X.std(), atol=1e-3)


def running_out_of_memory():
    x = dc.to_device(X, "cupy")
    with np.testing.assert_raises_regex(dc.BackendError, "out of memory"):
        dc.jit(lambda x: np.broadcast_to(x, (20_000_000, *x.shape)) + 1)(x)  # a terabyte
    assert_array_equal(slope(x).get(), 2 * X)


CHECKS = [
    subnormal_numbers_and_signed_zeros,
    products_have_all_their_digits,
    views_of_cupys_arrays,
    in_order_with_cupys_work_on_a_stream,
    cupys_arrays_and_ufuncs_meet_traced_ones,
    every_card,
    rows_that_span_several_warps,
    replays_follow_new_arrays,
    replays_from_new_threads,
    running_out_of_memory,
    a_misaligned_array,  # last, since a misaligned load would fail all that follows
]


def main():
    failed = 0
    for check in CHECKS:
        print(f"{check.__name__.replace('_', ' '):44}", end="", flush=True)
        try:
            check()
        except Exception:
            failed += 1
            print(f"FAILED\n{traceback.format_exc()}")
        else:
            print("ok")
    print(f"cupy: {len(CHECKS) - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
