"""Points NumPy's ``RuntimeWarning``s at the user's line.

NumPy blames the frame that calls a ufunc, which for a traced array is ours. Python shows a warning
once for each line, so it would also hide every later one of the same kind.
"""

from __future__ import annotations

import contextlib
import sys
import warnings
from typing import Any

import numpy as np

from dualcast._base.libraries import is_ours


class _Log:
    def write(self, message: str) -> None:
        frame, level = sys._getframe(1), 2
        while frame.f_back and is_ours(frame):
            frame, level = frame.f_back, level + 1
        warnings.warn(message.removeprefix("Warning: ").rstrip(), RuntimeWarning, stacklevel=level)


def blaming_callers() -> contextlib.AbstractContextManager[Any]:
    """A block in which those warnings skip our frames, unless NumPy has a handler already."""
    if np.geterrcall() is not None:
        return contextlib.nullcontext()
    modes: dict[str, Any] = {kind: "log" for kind, mode in np.geterr().items() if mode == "warn"}
    return np.errstate(call=_Log(), **modes)
