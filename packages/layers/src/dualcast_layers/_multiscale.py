"""The hierarchical multiscale LSTM of Chung, Ahn and Bengio, 2017."""

from __future__ import annotations

from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._activations import hardtanh, sigmoid
from dualcast_layers._checks import Array, as_array, placed_like
from dualcast_layers._factory import Factory
from dualcast_layers._gates import split
from dualcast_layers._linear import affine
from dualcast_layers._options import count, positive
from dualcast_layers._recurrent_cells import RecurrentCell, state_parts


@dc.elementwise
def _next_c(c: Any, f: Any, i: Any, g: Any, ended: Any, ended_below: Any) -> Any:
    if ended:  # flush
        return sigmoid(i) * np.tanh(g)
    if not ended_below:  # copy
        return c
    return sigmoid(f) * c + sigmoid(i) * np.tanh(g)  # update


@dc.elementwise
def _next_h(h: Any, c: Any, o: Any, ended: Any, ended_below: Any) -> Any:
    return sigmoid(o) * np.tanh(c) if ended or ended_below else h


class HMLSTMCell(RecurrentCell):
    """One layer of a hierarchical multiscale LSTM. The state is ``(h, c, z)``.

    ``z``, of shape ``(N, 1)``, is 1 where this layer has found the end of a segment and 0
    elsewhere. A step then starts its memory afresh. Otherwise it is an LSTM's step where the layer
    below has just ended a segment, and keeps ``h`` and ``c`` where it has not.

    Args:
        above_size: the hidden size of the layer above, or 0 if there is none.
        straight_through: give the flags the paper's estimate of a derivative, so that the
            boundaries are learnt. Without it they have none, and the gradient is exact.
        slope: that of the hard sigmoid in this estimate, which the paper raises during training.

    Attributes:
        weight_ih, weight_hh, weight_ah, bias_ih: for the input, ``h`` and the layer above. They
            have the rows of :class:`LSTMCell`, and a last one for the boundary.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
        *,
        above_size: int = 0,
        straight_through: bool = False,
        slope: float = 1.0,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        who = type(self).__name__
        self.above_size = count(above_size, who, "above_size", least=0)
        self.straight_through, self.slope = straight_through, positive(slope, who, "slope")
        make, rows = Factory(who, device, dtype), 4 * hidden_size + 1
        self._make_weights(make, rows)
        self.weight_ah: Any = make.uniform((rows, above_size), hidden_size) if above_size else None
        self.bias_ih = make.uniform((rows,), hidden_size) if bias else None

    def _state(self, x: Array, given: Any) -> tuple[Array, Array, Array]:
        h, c, z = state_parts(given, ("h", "c", "z"), self._who())
        return self._hidden(x, h), self._hidden(x, c), self._hidden(x, z, 1)

    def forward(
        self, input: Array, state: Any = None, below: Array = None, above: Array = None
    ) -> tuple[Array, Array, Array]:
        """The next state.

        Args:
            input: the data, or the new ``h`` of the layer below.
            below: the new ``z`` of the layer below. None, for the lowest layer, means all 1.
            above: the last ``h`` of the layer above. None means zeros.
        """
        x = self._checked(input)
        h, c, z = self._state(x, state)
        below = np.ones_like(z) if below is None else self._flags(x, below)
        total = affine(h, self.weight_hh, self.bias_ih) + self._gated(below, x) @ self.weight_ih.T
        if above is not None:
            total = total + self._gated(z, self._from_above(x, above)) @ self.weight_ah.T
        i, f, g, o = split(total[..., :-1], 4)
        c = self._switched(lambda *flags: _next_c(c, f, i, g, *flags), z, below)
        h = self._switched(lambda *flags: _next_h(h, c, o, *flags), z, below)
        return h, c, self._boundary(total[..., -1:])

    def _flags(self, x: Array, below: Array) -> Array:
        flags = placed_like(x, as_array(below, self._who(), "below")).astype(self.weight_hh.dtype)
        return self._hidden(x, flags, 1, "flag from below")

    def _from_above(self, x: Array, above: Array) -> Array:
        if not self.above_size:
            raise dc.ArgumentError(
                f"{self._who()} got above=, and has no weights for it",
                "build it with above_size, the hidden size of the layer above",
            )
        return self._hidden(x, above, self.above_size, "state from above")

    def _gated(self, flag: Array, x: Array) -> Array:
        return flag * x if self.straight_through else np.where(flag > 0.5, x, 0)

    def _switched(self, update: Any, z: Array, below: Array) -> Array:
        """``update`` at these flags. Its straight-through derivative interpolates between cases."""
        ended, ended_below = z > 0.5, below > 0.5
        result = update(ended, ended_below)
        if self.straight_through:
            by_z = update(True, ended_below) - update(False, ended_below)
            by_below = update(ended, True) - update(ended, False)
            result = result + _zero_with_slope(z) * by_z + _zero_with_slope(below) * by_below
        return result

    def _boundary(self, score: Array) -> Array:
        flag = (score > 0).astype(score.dtype)
        if not self.straight_through:
            return flag
        return flag + _zero_with_slope(hardtanh(self.slope * score) / 2)


def _zero_with_slope(x: Array) -> Array:
    """Zero, with the derivative of ``x``."""
    return x - dc.stop_gradient(x)
