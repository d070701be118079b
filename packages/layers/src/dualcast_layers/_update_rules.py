"""The optimisers, step for step as in ``torch.optim``."""

from __future__ import annotations

from typing import Any

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array
from dualcast_layers._optimizer import Memory, Optimizer
from dualcast_layers._options import decay, fraction, number
from dualcast_layers._schedules import Schedule


def _like(scalar: Any, array: Array) -> Array:
    """The scalar in a form that does not promote the array's dtype."""
    return float(scalar) if isinstance(scalar, float) else np.asarray(scalar, array.dtype)[()]


def _average(memory: Memory, name: str, kept: float, new: Array) -> Array:
    memory[name] = kept * memory[name] + (1 - kept) * new
    return memory[name]


class SGD(Optimizer):
    """Gradient descent, with momentum if asked.

    Args:
        params: a module, a parameter, or any tree of them. One that is used twice moves once.
        lr: a number, or a function of the step; see :attr:`lr`.
        momentum: the share of the last direction that is kept.
        dampening: the share of each gradient but the first that the momentum leaves out.
        weight_decay: adds this multiple of a parameter to its gradient.
        nesterov: look one step of momentum ahead (Sutskever et al., 2013).
        maximize: go uphill.

    Attributes:
        steps: the number of steps taken, in a cell.
        state: by parameter name, the cells ``step`` and, with momentum, ``momentum_buffer``.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        who = type(self).__name__
        self.momentum = number(momentum, who, "momentum")
        self.dampening, self.nesterov = fraction(dampening, who, "dampening"), nesterov
        if nesterov and (dampening or not momentum):
            raise dc.ArgumentError(
                f"{who} got nesterov=True with momentum={momentum} and dampening={dampening}",
                "give a momentum above 0, and no dampening",
            )
        super().__init__(params, lr, weight_decay, maximize)

    def _averages(self) -> list[str]:
        return ["momentum_buffer"] if self.momentum else []

    def _movement(self, gradient: Array, memory: Memory, lr: Any) -> Array:
        if self.momentum:
            share = 1 - self.dampening * (memory["step"] > 1)
            added = _like(share, gradient) * gradient if self.dampening else gradient
            memory["momentum_buffer"] = kept = self.momentum * memory["momentum_buffer"] + added
            gradient = gradient + self.momentum * kept if self.nesterov else kept
        return _like(lr, gradient) * gradient


class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015). The arguments that it shares with :class:`SGD` are as there.

    Args:
        betas: the decay rates of the averages of the gradient and of its square.
        amsgrad: divide by the largest average square so far.
        decoupled_weight_decay: shrink the parameter directly, as :class:`AdamW` does.

    Attributes:
        state: by parameter name, the cells ``step``, ``exp_avg`` and ``exp_avg_sq``, and
            ``max_exp_avg_sq`` with ``amsgrad``.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
    ) -> None:
        who = type(self).__name__
        if not isinstance(betas, tuple | list) or len(betas) != 2:
            raise dc.ArgumentError(f"{who} got betas={betas!r}", "give a pair, as (0.9, 0.999)")
        self.betas = tuple(decay(beta, who, "betas") for beta in betas)
        self.eps, self.amsgrad = number(eps, who, "eps"), amsgrad
        self.decoupled_weight_decay = decoupled_weight_decay
        super().__init__(params, lr, weight_decay, maximize)

    def _averages(self) -> list[str]:
        return ["exp_avg", "exp_avg_sq", *(["max_exp_avg_sq"] if self.amsgrad else [])]

    def _decayed(self, parameter: Array, gradient: Array, lr: Any) -> tuple[Array, Array]:
        if self.weight_decay and self.decoupled_weight_decay:
            return parameter * _like(1 - lr * self.weight_decay, parameter), gradient
        return super()._decayed(parameter, gradient, lr)

    def _movement(self, gradient: Array, memory: Memory, lr: Any) -> Array:
        (beta1, beta2), step = self.betas, memory["step"]
        mean = _average(memory, "exp_avg", beta1, gradient)
        square = _average(memory, "exp_avg_sq", beta2, np.square(gradient))
        if self.amsgrad:
            square = memory["max_exp_avg_sq"] = np.maximum(memory["max_exp_avg_sq"], square)
        spread = np.sqrt(square / _like(1 - beta2**step, square)) + self.eps
        return _like(lr / (1 - beta1**step), mean) * mean / spread


class AdamW(Adam):
    """:class:`Adam` whose weight decay shrinks the parameters (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        options = lr, betas, eps, weight_decay, amsgrad
        super().__init__(params, *options, maximize=maximize, decoupled_weight_decay=True)


class RMSprop(Optimizer):
    """Divides each gradient by its root mean square. Other arguments are as for :class:`SGD`.

    Args:
        alpha: the decay rate of the mean square.
        centered: divide by the standard deviation instead.

    Attributes:
        state: by parameter name, the cells ``step`` and ``square_avg``; ``momentum_buffer`` with
            momentum; and ``grad_avg`` if centered.
    """

    def __init__(
        self,
        params: Any,
        lr: float | Schedule = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        who = type(self).__name__
        self.alpha, self.eps = fraction(alpha, who, "alpha"), number(eps, who, "eps")
        self.momentum, self.centered = number(momentum, who, "momentum"), centered
        super().__init__(params, lr, weight_decay, maximize)

    def _averages(self) -> list[str]:
        wanted = {"square_avg": True, "momentum_buffer": self.momentum, "grad_avg": self.centered}
        return [name for name in wanted if wanted[name]]

    def _movement(self, gradient: Array, memory: Memory, lr: Any) -> Array:
        square = _average(memory, "square_avg", self.alpha, np.square(gradient))
        if self.centered:
            # Under a steady gradient, rounding can make the difference negative.
            mean = _average(memory, "grad_avg", self.alpha, gradient)
            square = np.maximum(square - np.square(mean), 0)
        direction = gradient / (np.sqrt(square) + self.eps)
        if self.momentum:
            direction = self.momentum * memory["momentum_buffer"] + direction
            memory["momentum_buffer"] = direction
        return _like(lr, direction) * direction
