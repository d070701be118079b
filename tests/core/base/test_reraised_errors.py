"""Libraries raise an error again by calling its class with one message."""

import pickle

import numpy as np
import pytest
from scipy.linalg import lapack

import dualcast as dc


@pytest.mark.parametrize("transform", [dc.grad, dc.jit])
def test_through_f2py(transform):
    with pytest.raises(dc.DualcastError, match=r"(?s)dlartg.*double: .*test_reraised.*Fix: "):
        transform(lambda t: lapack.dlartg(t, 4.0)[2])(3.0)


def test_with_more_context():
    with pytest.raises(dc.TracingError) as caught:
        dc.grad(np.asarray)(1.0)
    first = caught.value
    again = pickle.loads(pickle.dumps(type(first)(f"in worker 3: {first}")))
    assert (str(again), again.fix) == (f"in worker 3: {first}", first.fix)
