"""Optimisers. All that changes from step to step is in cells, so a step compiles once."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

import dualcast as dc
from dualcast_layers._checks import Array, as_array, number
from dualcast_layers._named import Targets

Schedule: TypeAlias = Callable[[Any], Any]
#: What an optimiser remembers about one parameter.
Memory: TypeAlias = dict[str, Any]


@dc.elementwise
def _checked_rate(rate: Any) -> Any:
    """A kernel, so that it also raises under ``jit``, where the rate is known only later."""
    if not 0 <= rate < math.inf:
        raise dc.ArgumentError(f"the learning rate is {rate}", "give a finite number of 0 or more")
    return rate


class _Optimizer(dc.Module, abc.ABC):
    """The learning rate and the bookkeeping. A subclass says how one parameter moves."""

    def __init__(self, params: Any, lr: float | Schedule) -> None:
        self._targets = Targets(params, type(self).__name__)
        self._schedule: Schedule | None = None
        # Python numbers, which suit parameters of any dtype on any device.
        self.steps = dc.State(0)
        self.rate = dc.State(0.0)
        self.lr = lr
        self.state = {
            name: {key: dc.State(value) for key, value in self._start(parameter.value).items()}
            for name, parameter in self._targets.distinct.items()
        }

    @abc.abstractmethod
    def _start(self, parameter: Array) -> Memory: ...

    @abc.abstractmethod
    def _update(
        self, parameter: Array, gradient: Array, memory: Memory, lr: Any
    ) -> tuple[Array, Memory]: ...

    @property
    def lr(self) -> Any:
        """The learning rate of the next step. Set it to a number, or to a function of the step.

        The function gets the number of steps taken so far. It is run by ``dc.broadcast``, so it
        may use ``if`` and ``math`` under ``jit`` too.
        """
        if self._schedule is None:
            return self.rate.value
        return _checked_rate(dc.broadcast(self._schedule, dc.numpy.asarray(self.steps.value)))

    @lr.setter
    def lr(self, lr: Any) -> None:
        who = type(self).__name__
        if callable(lr):
            self._schedule = lr
            return
        if isinstance(lr, int | float | np.generic | str | None):
            self.rate.value = number(lr, who, "lr")
        elif (rate := as_array(lr, who, "lr")).ndim:
            raise dc.ShapeError(f"{who} got an lr of shape {rate.shape}", "give one number")
        else:
            rate = _checked_rate(rate.astype(np.float64))
            self.rate.value = float(rate) if isinstance(rate, np.generic) else rate
        self._schedule = None

    def step(self, grads: Any) -> None:
        """Move each parameter that is not frozen. If it raises, nothing has changed.

        Args:
            grads: the gradient with respect to the tree that the optimiser was given.
        """
        gradients, lr = self._targets.gradients(grads), self.lr
        writes = {self.steps: self.steps.value + 1}
        for name, gradient in gradients.items():
            parameter, cells = self._targets.distinct[name], self.state[name]
            memory = {key: cell.value for key, cell in cells.items()}
            moved, memory = self._update(parameter.value, gradient, memory, lr)
            writes[parameter] = moved.astype(parameter.dtype, copy=False)
            writes |= {cells[key]: value for key, value in memory.items()}
        for cell, value in writes.items():
            cell.value = value


def _like(scalar: Any, array: Array) -> Array:
    """A scalar that does not widen the array."""
    return dc.numpy.asarray(scalar, array.dtype)[()]


class Adam(_Optimizer):
    """Adam (Kingma and Ba, 2015), step for step as in ``torch.optim``.

    Args:
        params: a module, a parameter, or any tree of them. One that is used twice moves once.
        lr: a number, or a function of the step; see :attr:`lr`.
        betas: the decay rates of the averages of the gradient and of its square.
        weight_decay: adds this multiple of a parameter to its gradient. With
            ``decoupled_weight_decay`` it shrinks the parameter directly.
        amsgrad: divide by the largest average square so far.
        maximize: go uphill.

    Attributes:
        steps: the number of steps taken, in a cell.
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
        self.betas = tuple(number(beta, who, "betas", below=1) for beta in betas)
        self.eps = number(eps, who, "eps")
        self.weight_decay = number(weight_decay, who, "weight_decay")
        self.amsgrad, self.maximize = amsgrad, maximize
        self.decoupled_weight_decay = decoupled_weight_decay
        super().__init__(params, lr)

    def _start(self, parameter: Array) -> Memory:
        # The step is counted for each parameter, since a frozen one sits some out.
        zeros = np.zeros_like(parameter)
        memory = {"step": 0, "exp_avg": zeros, "exp_avg_sq": zeros}
        return memory | {"max_exp_avg_sq": zeros} if self.amsgrad else memory

    def _update(
        self, parameter: Array, gradient: Array, memory: Memory, lr: Any
    ) -> tuple[Array, Memory]:
        gradient = -gradient if self.maximize else gradient
        if self.weight_decay and self.decoupled_weight_decay:
            parameter = parameter * _like(1 - lr * self.weight_decay, parameter)
        elif self.weight_decay:
            gradient = gradient + self.weight_decay * parameter
        (beta1, beta2), step = self.betas, memory["step"] + 1
        average = beta1 * memory["exp_avg"] + (1 - beta1) * gradient
        square = beta2 * memory["exp_avg_sq"] + (1 - beta2) * np.square(gradient)
        new = {"step": step, "exp_avg": average, "exp_avg_sq": square}
        if self.amsgrad:
            square = new["max_exp_avg_sq"] = np.maximum(memory["max_exp_avg_sq"], square)
        spread = np.sqrt(square / _like(1 - beta2**step, square)) + self.eps
        return parameter - _like(lr / (1 - beta1**step), parameter) * average / spread, new
