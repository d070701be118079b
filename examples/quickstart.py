"""A tour of dualcast: a gradient, a branching kernel, and a small model trained under jit."""

import math

import numpy as np

import dualcast as dc
import dualcast_layers as nn

# Plain NumPy code has a gradient, the same in both modes.
x = np.array([0.5, 1.0, 2.0])
for mode in ("reverse", "forward"):
    slopes = dc.grad(lambda x: np.sum(np.sin(x)), mode=mode)(x)
    assert np.allclose(slopes, np.cos(x))
    print(f"slopes of sin, {mode} mode: {slopes}")


# A scalar function with branches becomes one kernel. A branch that is not taken adds no NaN.
@dc.elementwise
def huber(predicted, measured):
    if math.isnan(measured):
        return 0
    miss = abs(predicted - measured)
    return miss * miss / 2 if miss < 1 else miss - 0.5


measured = np.array([0.0, np.nan, 0.0])
slopes = dc.grad(lambda x: np.sum(huber(x, measured)))(x)
plan = dc.explain(huber, x, measured)
assert plan.strategy == "fused" and np.array_equal(slopes, [0.5, 0, 1])
print(f"slopes of huber, {plan.strategy}: {slopes}")

# Weights, running statistics and the optimiser's averages are all updated by one compiled step.
dc.seed(0)
inputs = dc.random.normal((256, 2), dtype=np.float32)
targets = inputs[:, :1] * inputs[:, 1:]
targets[::10] = np.nan
model = nn.Sequential(nn.Linear(2, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 1))
optimizer = nn.Adam(model, lr=0.02)


@dc.jit
def step(x, y):
    loss, grads = dc.value_and_grad(lambda m: np.mean(huber(m(x), y)))(model)
    optimizer.step(grads)
    return loss


losses = [step(inputs, targets) for _ in range(100)]
assert losses[-1] < losses[0] / 10 and model[1].num_batches_tracked.value == 100
print(f"loss: {losses[0]:.4f} at first, {losses[-1]:.4f} after 100 steps")

fresh = dc.random.uniform((100, 2), -1, 1, dtype=np.float32)
error = nn.mse_loss(model.eval()(fresh)[:, 0], fresh[:, 0] * fresh[:, 1])
assert error < 0.05
print(f"the model has learnt to multiply: its mean squared error on new inputs is {error:.4f}")
