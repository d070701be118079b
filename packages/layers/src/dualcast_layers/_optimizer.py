"""What optimisers share. All that changes between steps is in cells, so a step compiles once."""

from __future__ import annotations

import abc
import functools
import inspect
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np

import dualcast as dc
from dualcast.extend import all_or_nothing, if_used, portable
from dualcast_layers._checks import Array, as_array, as_real_pairs, widened
from dualcast_layers._layer import Layer
from dualcast_layers._options import number
from dualcast_layers._parameter_trees import ParameterGroup, by_name, nested
from dualcast_layers._schedules import Schedule, as_settings, from_settings

#: An optimiser's state for one parameter: its step count and running averages.
Memory: TypeAlias = dict[str, Any]


@dc.elementwise
def _checked_rate(rate: Any) -> Any:
    """A kernel, so that it also raises under ``jit``, where the rate is known only later."""
    if not 0 <= rate < math.inf:
        raise dc.ArgumentError(f"the learning rate is {rate}", "give a finite number of 0 or more")
    return rate


@all_or_nothing
def _write(writes: dict[dc.State, Any]) -> None:
    """Write all of the cells or none, even if memory runs out or Ctrl-C comes between two."""
    for cell, value in writes.items():
        cell.value = value


class Optimizer(Layer, abc.ABC):
    """The learning rate and the bookkeeping. A subclass says how one parameter moves."""

    def __init__(
        self, params: Any, lr: float | Schedule, weight_decay: float, maximize: bool
    ) -> None:
        who = type(self).__name__
        self.weight_decay, self.maximize = number(weight_decay, who, "weight_decay"), maximize
        self._targets = ParameterGroup(params, who)
        self._schedule: Schedule | None = None
        # Python numbers, which suit parameters of any dtype on any device.
        self.steps = dc.State(0)
        self.rate = dc.State(0.0)
        self.lr = lr
        self.state: dict[str, dict[str, dc.State]] = {}
        self._make_state()

    def _make_state(self) -> None:
        """The cells that the options call for. Existing ones are kept."""
        state = {}
        for name, parameter in self._targets.distinct.items():
            cells = self.state.get(name, {})
            state[name] = {
                key: cells[key] if key in cells else self._targets.companion(name, value)
                for key, value in self._start(parameter.value).items()
            }
        if any(list(cells) != list(self.state.get(name, ())) for name, cells in state.items()):
            self.state = state  # only then, since a jitted step retraces for it

    @classmethod
    def _rule(cls) -> type[Any]:
        """The class whose arguments are the options. That of ``AdamW`` is ``Adam``."""
        return cls.__mro__[cls.__mro__.index(Optimizer) - 1]

    def _option_values(self) -> dict[str, Any]:
        names = inspect.signature(self._rule()).parameters
        return {name: self.__getattribute__(name) for name in names if name not in ("params", "lr")}

    def saved_options(self) -> dict[str, Any]:
        """The constructor's options, and the schedule if it is one of ``schedules``."""
        schedule = self._schedule and as_settings(self._schedule)
        rate = {"scheduled": self._schedule is not None, "schedule": schedule}
        named = by_name(self._option_values() | rate, type(self).__name__)
        return {name: np.asarray(value).item() for name, value in named.items()}

    def load_options(self, options: Mapping[str, Any]) -> None:
        """Take back what :meth:`saved_options` gave. A schedule that was not saved stays."""
        values, given = self._option_values(), nested(self.saved_options() | dict(options))
        given = values | given
        if "betas" in values and isinstance(given["betas"], dict):
            given["betas"] = tuple(given["betas"].values())
        checked = self._rule()(dc.Parameter(0.0), **{name: given[name] for name in values})
        for name, value in checked._option_values().items():
            if value != values[name]:  # an equal tuple would still make a jitted step retrace
                setattr(self, name, value)
        self._make_state()
        # The cell of the rate is replaced and not written, so that a load that fails is undone.
        if settings := nested(options).get("schedule"):
            if settings != nested(self.saved_options()).get("schedule"):
                self._schedule, self.rate = from_settings(settings), dc.State(None)
        elif not given["scheduled"] and self.rate.value is None:
            self._schedule, self.rate = None, dc.State(0.0)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_targets": self._targets.all}  # a pickle names no private class

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _targets=ParameterGroup(state["_targets"], type(self).__name__))
        for name, memory in self.state.items():
            for cell in memory.values():
                self._targets.keep(name, cell)

    @abc.abstractmethod
    def _averages(self) -> list[str]:
        """The names of the arrays that are kept for each parameter. They start at zero."""

    @portable
    def _start(self, parameter: Array) -> Memory:
        # In float16, eps and the square of a small gradient would be 0.
        wide = as_real_pairs(widened(parameter))
        # The step is counted for each parameter, since a frozen or unused one skips steps.
        return {"step": 0} | {name: dc.numpy.zeros_like(wide) for name in self._averages()}

    def _decayed(self, parameter: Array, gradient: Array, lr: Any) -> tuple[Array, Array]:
        if not self.weight_decay:
            return parameter, gradient
        return parameter, gradient + self.weight_decay * parameter

    @abc.abstractmethod
    def _movement(self, gradient: Array, memory: Memory, lr: Any) -> Array:
        """What to subtract from a parameter. Updates ``memory``, which has counted this step."""

    def extra_repr(self) -> str:
        rate = self.rate.value if self._schedule is None else self._schedule
        return ", ".join([f"lr={rate!r}", *self._arguments()])

    @property
    def lr(self) -> Any:
        """The learning rate of the next step. Set it to a number, or to a function of the step.

        The function gets the number of steps taken so far. It is run by ``dc.broadcast``, so it
        may use ``if`` and ``math`` under ``jit`` too.
        """
        if self._schedule is not None:
            return _checked_rate(dc.broadcast(self._schedule, dc.numpy.asarray(self.steps.value)))
        if self.rate.value is None:
            raise dc.StateError(
                f"this {type(self).__name__} was saved with a schedule that its file does not hold",
                "set its lr to that schedule, or to a number",
            )
        return self.rate.value

    @lr.setter
    def lr(self, lr: Any) -> None:
        who = type(self).__name__
        if callable(lr):
            self._schedule, self.rate.value = lr, None
            return
        if isinstance(lr, int | float | np.generic | str | None):
            self.rate.value = number(lr, who, "lr")
        elif (rate := as_array(lr, who, "lr")).ndim:
            raise dc.ShapeError(f"{who} got an lr of shape {rate.shape}", "give one number")
        else:
            rate = _checked_rate(rate.astype(np.float64))
            self.rate.value = float(rate) if isinstance(rate, np.generic) else rate
        self._schedule = None

    @portable
    def step(self, grads: Any) -> None:
        """Move each parameter that the loss used. If it raises, nothing has changed.

        Args:
            grads: the gradient with respect to the tree that the optimiser was given.
        """
        gradients, lr = self._targets.gradients(grads), self.lr
        writes = {self.steps: self.steps.value + 1}
        for name, gradient in gradients.items():
            parameter, cells = self._targets.distinct[name], self.state[name]
            current = parameter.value, self._memory(name)
            stepped = functools.partial(self._stepped, *current, gradient, lr)
            writes[parameter], memory = if_used(gradient, stepped, current, parameter)
            writes |= {cells[key]: new for key, new in memory.items()}
        _write(writes)

    def _stepped(
        self, parameter: Array, memory: Memory, gradient: Array, lr: Any
    ) -> tuple[Array, Memory]:
        memory = memory | {"step": memory["step"] + 1}
        gradient = -gradient if self.maximize else gradient
        value, gradient = self._decayed(widened(parameter), gradient, lr)
        movement = self._movement(as_real_pairs(gradient), memory, lr)
        if value.dtype.kind == "c":  # its parts move as two real parameters would
            movement = movement[..., 0] + 1j * movement[..., 1]
        return (value - movement).astype(parameter.dtype, copy=False), memory

    def _memory(self, name: str) -> Memory:
        memory = {key: cell.value for key, cell in self.state[name].items()}
        if missing := [key for key in self._averages() if key not in memory]:
            raise dc.StateError(
                f"the options of {type(self).__name__} have changed, and it keeps no {missing[0]}",
                "make a new optimiser with those options",
            )
        return memory
