"""``checkpoint``: rematerialisation, which saves memory in reverse mode."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dualcast._base.trees import flatten
from dualcast._base.wrapper import Liftable, Recipe, liftable
from dualcast._control.calls import bind_call
from dualcast._engine.guards.reach import Reach
from dualcast._engine.levels import innermost
from dualcast._engine.placement import placing, portable
from dualcast._engine.state.interrupts import recovering
from dualcast._transforms.staging import Template, committed, is_traced_argument, stage_function


class _Checkpointed(Liftable):
    def _recipe(self) -> Recipe:
        return checkpoint, (self._function,)

    @recovering
    @placing
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if innermost.get() is None:
            return portable(self._function)(*args, **kwargs)
        arguments, values = Template.of((args, kwargs), is_traced_argument)
        staged = stage_function(
            lambda call: self._function(*call[0], **call[1]),
            arguments,
            "checkpoint",
            examples=values,
            is_traced=is_traced_argument,
            surviving=lambda result: Reach([self._function, *flatten((args, result))[0]]).cells,
        )
        outs = bind_call(staged.graph, staged.operands(values), "checkpoint")
        return committed(staged.result, staged.writes, outs)


@liftable
def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """``f``, whose intermediate values reverse mode computes again instead of keeping them.

    The second computation replays the steps of the first, so it sees the same state, branches and
    random draws, and cells are written once.
    """
    return _Checkpointed(f, "checkpoint")
