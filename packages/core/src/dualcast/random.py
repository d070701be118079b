"""Random draws that transforms can follow.

They are fresh on each call of a jitted function, each step of a loop and each lane of a ``vmap``,
and the same on every pass of one transform. ``dualcast.seed`` restarts them, and ``state`` is the
cell to save with a model.
"""

from dualcast._api.sampling import bernoulli, integers, normal, uniform
from dualcast._api.streams import state
from dualcast._base.publishing import publish as _publish

__all__ = ["bernoulli", "integers", "normal", "state", "uniform"]

_publish(globals())
