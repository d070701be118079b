"""A table of learnt vectors."""

from __future__ import annotations

from typing import Any, Self

import dualcast as dc
import dualcast.numpy as np
from dualcast_layers._checks import Array, array_and_type, as_integers, placed_like
from dualcast_layers._factory import Factory
from dualcast_layers._layer import Layer
from dualcast_layers._options import count, integer, unsupported


@dc.elementwise
def _in_table(index: Any, rows: int, who: str) -> Any:
    """A kernel, so that it also raises under ``jit``. NumPy would count -1 from the end."""
    if not 0 <= index < rows:
        raise dc.IndexingError(
            f"{who} got the index {index}, and has {rows} rows",
            f"give indices from 0 to {rows - 1}, or raise num_embeddings",
        )
    return index


class Embedding(Layer):
    """Looks up a row of ``weight`` for each integer: from ``(...)`` to ``(..., embedding_dim)``.

    Args:
        padding_idx: a row that starts at zero and gets no derivative.
        max_norm, norm_type, scale_grad_by_freq, sparse: only their defaults are supported.

    Attributes:
        weight: ``(num_embeddings, embedding_dim)``, standard normal at first.
    """

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        for name, value, default, fix in [
            ("max_norm", max_norm, None, "rescale the rows of .weight after each step"),
            ("norm_type", norm_type, 2, "leave it out: it belongs to max_norm"),
            ("scale_grad_by_freq", scale_grad_by_freq, False, "scale the gradient yourself"),
            ("sparse", sparse, False, "leave it out: gradients are dense"),
        ]:
            if value != default:
                raise unsupported(who, name, value, fix)
        self.num_embeddings = count(num_embeddings, who, "num_embeddings")
        self.embedding_dim = count(embedding_dim, who, "embedding_dim")
        self.padding_idx = None if padding_idx is None else self._row(padding_idx)
        make = Factory(who, device, dtype)
        table = dc.random.normal((num_embeddings, embedding_dim), dtype=make.dtype)
        if self.padding_idx is not None:
            table[self.padding_idx] = 0
        self.weight = dc.Parameter(make.placed(table))

    def _row(self, padding_idx: int) -> int:
        who, rows = type(self).__name__, self.num_embeddings
        if not -rows <= integer(padding_idx, who, "padding_idx") < rows:
            raise dc.ArgumentError(
                f"{who} got padding_idx={padding_idx}, and has {rows} rows", "name one of them"
            )
        return int(padding_idx) % rows

    @classmethod
    def from_pretrained(
        cls, embeddings: Array, freeze: bool = True, padding_idx: int | None = None
    ) -> Self:
        """A layer with a copy of this table, which is frozen unless ``freeze=False``."""
        table, shape, _ = array_and_type(embeddings, cls.__name__, "table")
        if len(shape) != 2:
            raise dc.ShapeError(
                f"{cls.__name__} got a table of shape {shape}", "give a row for each index"
            )
        with dc.no_commit():  # this table is replaced, so it must not advance dc.random
            layer = cls(shape[0], shape[1], padding_idx)
        layer.weight = dc.Parameter(table, requires_grad=not freeze)
        return layer

    def forward(self, input: Array) -> Array:
        who, table = type(self).__name__, self.weight
        indices = placed_like(table, as_integers(input, who, "indices"))
        indices = _in_table(indices.astype(np.int64, copy=False), self.num_embeddings, who)
        rows = np.take(table, indices, 0)
        if self.padding_idx is None:
            return rows
        padding = np.expand_dims(indices == self.padding_idx, -1)
        return np.where(padding, dc.stop_gradient(rows), rows)
