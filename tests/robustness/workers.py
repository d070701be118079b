"""Programs that use worker processes. ``python -m robustness.workers NAME`` runs one."""

import contextlib
import faulthandler
import math
import multiprocessing
import os
import signal
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import dualcast as dc
from robustness.training import X, loss, network


@dc.elementwise
def ramp(a):
    return math.sin(a) if a > 0 else 2 * a


@dc.jit
def total(x):
    return np.sum(ramp(x))


def plain(x):
    return np.sum(x * x)


def check_slopes():
    x = np.linspace(-1, 1, 1 << 18)
    np.testing.assert_allclose(dc.grad(total)(x), np.where(x > 0, np.cos(x), 2), atol=1e-14)


def pools():
    """Whatever is sent to a worker gives there what it gives here."""
    model = network().eval()
    calls = [
        *[(f, X) for f in (ramp, total, dc.grad(total), dc.vmap(total), dc.jit(plain))],
        *[(f, X) for f in (dc.hessian(plain), dc.checkpoint(plain), model, dc.jit(model))],
        (dc.grad(loss), model),
    ]
    expected = [f(x) for f, x in calls]
    check_slopes()
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        with ProcessPoolExecutor(1, context) as pool:
            np.testing.assert_equal([pool.submit(*call).result() for call in calls], expected)
            error = pool.submit(dc.grad(ramp), X).exception()
            assert type(error) is dc.ShapeError and "np.sum" in error.fix
            pool.submit(check_slopes).result()


def draws(_):
    return float(dc.random.uniform(()))


def in_a_child(action):
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            action()
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def during_an_import(module, first_use, action):
    """Fork while another thread is slowly importing a module for its first call."""
    started = threading.Event()

    def audit(event, args):
        if event == "import" and args[0] == module and not started.is_set():
            started.set()
            time.sleep(0.3)

    sys.addaudithook(audit)
    thread = threading.Thread(target=first_use)
    thread.start()
    assert started.wait(60)
    in_a_child(action)
    thread.join()


def while_compiling():
    during_an_import("llvmlite", check_slopes, check_slopes)
    stop = threading.Event()

    def work():
        for k in range(2, 10**6):
            if stop.is_set():
                return
            dc.jit(lambda x, k=k: np.sin(x) ** (k % 9))(np.ones(1 << 18))

    thread = threading.Thread(target=work)
    thread.start()
    for k in range(3):
        in_a_child(lambda k=k: np.testing.assert_equal(dc.jit(plain)(np.ones(k + 1)), k + 1))
    stop.set()
    thread.join()


def while_differentiating():
    model, inside, done = network().eval(), threading.Event(), threading.Event()
    expected = model(X)

    def slow(model):
        inside.set()
        done.wait()
        return loss(model)

    thread = threading.Thread(target=dc.grad(slow), args=(model,), daemon=True)
    thread.start()
    inside.wait()
    in_a_child(lambda: np.testing.assert_equal(model(X), expected))
    done.set()
    thread.join()


def while_loading_opencl():
    def right_or_refused():
        with contextlib.suppress(dc.BackendError):
            np.testing.assert_equal(dc.to_numpy(dc.to_device(np.ones(2, "f"), "opencl") * 2), 2)

    during_an_import("pyopencl", dc.backends, right_or_refused)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(200, exit=True)
    globals()[sys.argv[1]]()
