"""Holds the results of ``stop_gradient`` fixed while a function is run at nearby points.

Finite differences then give the slope that the user has asked for, in which those are constants.
"""

from __future__ import annotations

import collections
import copy
from contextvars import ContextVar
from typing import Any

from dualcast._base.errors import user_line
from dualcast._base.scopes import scoped


class Frozen:
    """The results of one run's ``stop_gradient`` calls, by line and by order of calling."""

    def __init__(self, earlier: Frozen | None = None) -> None:
        self.results: dict[str, list[Any]] = collections.defaultdict(list)
        self._earlier = earlier

    def hold(self, result: Any) -> Any:
        line = user_line()
        count = len(self.results[line])
        self.results[line].append(copy.copy(result))
        if self._earlier is None or count >= len(self._earlier.results[line]):
            return result
        return copy.copy(self._earlier.results[line][count])


freezing: ContextVar[Frozen | None] = scoped("freezing", None)


def held(result: Any) -> Any:
    return result if (frozen := freezing.get()) is None else frozen.hold(result)
