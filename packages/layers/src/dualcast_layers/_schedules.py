"""The functions of ``dualcast_layers.schedules``."""

from __future__ import annotations

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import dualcast as dc
from dualcast_layers._options import count, number

Schedule: TypeAlias = Callable[[Any], Any]


@dataclasses.dataclass(frozen=True, repr=False)
class _Schedule:
    """What ``name(*settings)`` gives. Its formula is the function ``_name`` of this module."""

    _formula: Callable[..., float]
    _settings: tuple[Any, ...]

    @property
    def _name(self) -> str:
        return self._formula.__name__.lstrip("_")

    def __call__(self, step: int) -> float:
        return self._formula(step, *self._settings)

    def __reduce__(self) -> tuple[Any, ...]:
        return _BY_NAME[self._name], self._settings  # by the public name, which lasts

    def __repr__(self) -> str:
        return f"{self._name}({', '.join(map(repr, self._settings))})"


def _exponential(step: int, lr: float, gamma: float) -> float:
    return lr * gamma**step


def exponential(lr: float, gamma: float) -> Schedule:
    """``lr``, multiplied by ``gamma`` after every step, like PyTorch's ``ExponentialLR``."""
    who = "exponential"
    return _Schedule(_exponential, (number(lr, who, "lr"), number(gamma, who, "gamma")))


def _step_decay(step: int, lr: float, step_size: int, gamma: float) -> float:
    return lr * gamma ** (step // step_size)


def step_decay(lr: float, step_size: int, gamma: float = 0.1) -> Schedule:
    """``lr``, multiplied by ``gamma`` after every ``step_size`` steps, like ``StepLR``."""
    who = "step_decay"
    lr, gamma = number(lr, who, "lr"), number(gamma, who, "gamma")
    return _Schedule(_step_decay, (lr, count(step_size, who, "step_size"), gamma))


def _multi_step(step: int, lr: float, milestones: tuple[int, ...], gamma: float) -> float:
    for milestone in milestones:
        if step >= milestone:
            lr *= gamma
    return lr


def multi_step(lr: float, milestones: Iterable[int], gamma: float = 0.1) -> Schedule:
    """``lr``, multiplied by ``gamma`` at each of the steps ``milestones``, like ``MultiStepLR``."""
    who = "multi_step"
    listed = milestones if isinstance(milestones, Iterable) else [milestones]
    steps = tuple(count(milestone, who, "milestones", least=0) for milestone in listed)
    return _Schedule(_multi_step, (number(lr, who, "lr"), steps, number(gamma, who, "gamma")))


def _ends(who: str, lr: float, steps: int, final: float) -> tuple[float, int, float]:
    return number(lr, who, "lr"), count(steps, who, "steps"), number(final, who, "final")


def _linear(step: int, lr: float, steps: int, final: float) -> float:
    return final + (lr - final) * (1 - step / steps) if step < steps else final


def linear(lr: float, steps: int, final: float = 0.0) -> Schedule:
    """A straight line from ``lr`` to ``final`` over ``steps`` steps. It stays there."""
    return _Schedule(_linear, _ends("linear", lr, steps, final))


def _cosine(step: int, lr: float, steps: int, final: float) -> float:
    if step >= steps:
        return final
    return final + (lr - final) * (1 + math.cos(math.pi * step / steps)) / 2


def cosine(lr: float, steps: int, final: float = 0.0) -> Schedule:
    """Half a cosine from ``lr`` to ``final`` over ``steps`` steps, like ``CosineAnnealingLR``.

    Unlike that, it stays at ``final`` afterwards.
    """
    return _Schedule(_cosine, _ends("cosine", lr, steps, final))


def _warmup(step: int, lr: float | Schedule, steps: int) -> float:
    rate = lr if isinstance(lr, float | int) else lr(max(step - steps, 0))
    return rate * ((step + 1) / steps) if step < steps else rate


def warmup(lr: float | Schedule, steps: int) -> Schedule:
    """Rises in ``steps`` equal parts to ``lr``: a number, or a schedule that then starts."""
    lr = lr if callable(lr) else number(lr, "warmup", "lr")
    return _Schedule(_warmup, (lr, count(steps, "warmup", "steps")))


_BY_NAME: dict[str, Callable[..., Schedule]] = {
    make.__name__: make for make in (exponential, step_decay, multi_step, linear, cosine, warmup)
}


def as_settings(schedule: Schedule) -> dict[str, Any] | None:
    """``{name: {argument: value}}``, which makes it again. None for a function of the user's."""
    if not isinstance(schedule, _Schedule):
        return None
    values = [as_settings(x) if callable(x) else x for x in schedule._settings]
    arguments = inspect.signature(_BY_NAME[schedule._name]).parameters
    return None if None in values else {schedule._name: dict(zip(arguments, values))}


def from_settings(settings: Any) -> Any:
    """The inverse of :func:`as_settings`, with a dict by position in the place of a tuple."""
    if not isinstance(settings, dict):
        return settings
    if all(key.isdigit() for key in settings):
        return tuple(settings.values())
    try:
        ((name, arguments),) = settings.items()
        empty = {"milestones": ()} if name == "multi_step" else {}  # which leaves no entry
        return _BY_NAME[name](**empty | {k: from_settings(x) for k, x in arguments.items()})
    except (ValueError, TypeError, KeyError, AttributeError):
        raise dc.ArgumentError(
            f"the saved schedule {settings} is not one of dualcast_layers.schedules",
            "load the whole of what was saved, with this release or a later one",
        ) from None
