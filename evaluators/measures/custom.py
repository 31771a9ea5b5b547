"""Users' own measures, certified from a property that the user declares."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from evaluators.bounds import concentration
from evaluators.bounds.evidence import Evidence
from evaluators.measures.base import Measure, Method, MonotoneMeasure
from evaluators.measures.law import Law
from mcp_gym import checks as check

__all__ = ["Lipschitz", "Monotone"]


@dataclass(frozen=True)
class _Custom(Measure):
    function: Callable[[Any, Any], float]
    in_cost_units = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must take (values, weights), got {self.function!r}")

    def of(self, law: Law) -> float:
        value = self.function(law.values[::-1].copy(), law.weights[::-1].copy())
        return check.number("the result of function", value)


class Monotone(_Custom, MonotoneMeasure):
    """A function of a law that you promise never falls when a cost rises.

    Parameters
    ----------
    function
        Takes ``(values, weights)``, with values sorted upward and weights that sum to 1.
    """


@dataclass(frozen=True)
class Lipschitz(_Custom):
    """A function of a law that you promise is Lipschitz in the Wasserstein distance W₁.

    Parameters
    ----------
    function
        Takes ``(values, weights)``, with values sorted upward and weights that sum to 1.
    constant
        The Lipschitz constant.
    """

    constant: float

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set("constant", "(0, inf)")

    def methods(self) -> dict[str, Method]:
        method = Method(self._wasserstein, joint=True)
        return {"dkw": method, "truncation": method, **super().methods()}

    def _wasserstein(self, evidence: Evidence, error: float, upper: bool) -> float:
        unseen = np.maximum(evidence.high - evidence.totals, evidence.totals - evidence.low).mean()
        radius = concentration.wasserstein_radius(evidence.b - evidence.a, evidence.n, error)
        distance = math.copysign(self.constant * (radius + unseen), 1 if upper else -1)
        return self.of(Law.of_sample(evidence.ranked)) + distance
