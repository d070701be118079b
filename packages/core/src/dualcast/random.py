"""Random draws that transforms can follow.

They are fresh on each call of a jitted function, each step of a loop and each batch element of a
``vmap``, and the same on every pass of one transform. ``dualcast.seed`` restarts them, and
``state`` is the cell to save with a model.
"""

from dualcast._base.public_names import publish as _publish
from dualcast._modules.random.distributions import bernoulli, integers, normal, uniform
from dualcast._modules.random.streams import state

__all__ = ["bernoulli", "integers", "normal", "state", "uniform"]

_publish(globals())
