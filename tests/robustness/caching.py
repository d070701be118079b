"""Builds a few kernels for the device that is named, and prints "right" or the error's fix."""

import sys

import numpy as np

import dualcast as dc

if __name__ == "__main__":
    x = np.arange(4, dtype=np.float32)
    try:
        found = dc.jit(lambda x: x * x + 1)(dc.to_device(x, sys.argv[1]))
        print("right" if dc.to_numpy(found).tolist() == [1, 2, 5, 10] else "wrong")
    except dc.BackendError as error:
        print(error.fix)
