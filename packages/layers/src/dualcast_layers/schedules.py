"""Learning rates as functions of the number of steps taken: ``Adam(model, lr=cosine(0.1, 500))``.

A schedule has no state, so training resumes from the optimiser's step count alone. Any function of
the step serves as well. These can also be pickled.
"""

from dualcast_layers._public_names import publish as _publish
from dualcast_layers._schedules import cosine, exponential, linear, multi_step, step_decay, warmup

__all__ = ["cosine", "exponential", "linear", "multi_step", "step_decay", "warmup"]

_publish(globals())
