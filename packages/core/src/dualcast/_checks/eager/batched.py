"""Looks at a comparison under ``vmap``. It only decides whether to stage and check a graph."""

from __future__ import annotations

from types import FrameType
from typing import Any

import numpy as np

from dualcast._backend.places import Resident, on_host
from dualcast._base.bytecode.branching import Use, branch_of
from dualcast._checks.eager.eager_signs import Comparison, EagerSigns
from dualcast._checks.signs import LARGEST_TOLERANCE
from dualcast._engine.boundary import is_numeric, lower
from dualcast._engine.handles import Traced
from dualcast._engine.levels import known, storage_of


def is_batched(x: Any) -> bool:
    return isinstance(x, Traced) and known(x._now) is None and storage_of(x._now) is not None


def note_batched(
    watching: list[EagerSigns], frame: FrameType, is_order: bool, a: Any, b: Any
) -> None:
    if not (is_numeric(a) and is_numeric(b)):
        return
    for signs in watching:
        signs.tick()
        if is_order:
            comparison = signs.comparison(frame)
            signs.follow_batched(comparison, _sample(a, comparison) - _sample(b, comparison))
    # An inequality can be a shortcut only if it tests a magnitude, as in abs(x) < 1e-8.
    may_tie = [signs for signs in watching if signs.is_measuring() or not is_order]
    if may_tie and branch_of(frame) is not Use.OTHER:
        with np.errstate(all="ignore"):
            gaps = storage_of(lower(a - b))
        if gaps is not None and (abs(on_host(gaps)) <= is_order * LARGEST_TOLERANCE).any():
            for signs in may_tie:
                signs.tie_in_batch(frame)


def _sample(x: Any, comparison: Comparison) -> float:
    """The one element that is followed at this comparison. Broadcast operands agree on it."""
    values = storage_of(x._now) if isinstance(x, Traced) else np.asarray(x)
    if values is None or type(values) is Resident or values.dtype.kind not in "fiub":
        return np.nan
    return float(values[comparison.element(values.shape)]) if values.size else np.nan
