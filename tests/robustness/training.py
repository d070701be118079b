"""A model in training, and what must hold of it and of the process after any fault."""

import contextvars

import numpy as np

import dualcast as dc
import dualcast_layers as nn

X = np.cos(np.arange(12.0)).reshape(4, 3)


def network():
    return nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2), nn.Dropout(0.3)).to(np.float64)


class Training(dc.Module):
    def __init__(self):
        self.model = network()
        self.optimizer = nn.Adam(self.model, lr=0.1)
        self.cells, self.draws = (dc.State(np.zeros(3)), dc.State(0)), dc.random.state

    @property
    def note(self):
        """A function that writes two cells, and gives its argument."""
        total, count = self.cells

        def note(x):
            total.value, count.value = total + X[0], count + 1
            return x

        return note

    def forward(self):
        self.optimizer.step(dc.grad(loss)(self.model))

    def contents(self):
        """It raises if a parameter still counts as being differentiated."""
        return {name: np.asarray(x).tobytes() for name, x in self.state_dict().items()}


def loss(model):
    return np.sum(model(X) ** 2)


def context():
    """Whatever a call may have left behind in this thread: a level, a frame, NumPy's settings."""
    variables = contextvars.copy_context().items()
    return {v.name: x for v, x in variables if x and "numpy" not in v.name}, np.geterr()
