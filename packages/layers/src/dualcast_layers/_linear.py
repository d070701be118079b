"""The dense layer."""

from __future__ import annotations

from typing import Any

from dualcast_layers._checks import Array, as_array, wrong_input
from dualcast_layers._factory import Factory
from dualcast_layers._layer import Layer
from dualcast_layers._options import count


def affine(x: Array, weight: Array, bias: Array | None) -> Array:
    product = x @ weight.T
    return product if bias is None else product + bias


class Linear(Layer):
    """``input @ weight.T + bias``, from ``(..., in_features)`` to ``(..., out_features)``.

    Attributes:
        weight: ``(out_features, in_features)``.
        bias: ``(out_features,)``, or None.
    """

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        self.in_features = count(in_features, who, "in_features")
        self.out_features = count(out_features, who, "out_features")
        make = Factory(who, device, dtype)
        self.weight = make.uniform((out_features, in_features), in_features)
        self.bias = make.uniform((out_features,), in_features) if bias else None

    def forward(self, input: Array) -> Array:
        who = type(self).__name__
        x = as_array(input, who)
        if x.shape[-1:] != (self.in_features,):
            raise wrong_input(
                f"{who}({self.in_features}, {self.out_features})",
                f"(..., {self.in_features})",
                x,
                "put the features on the last axis, and set in_features to their number",
            )
        return affine(x, self.weight, self.bias)
