"""Users' own functions: whole measures with a declared property, and functions of one number."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from evaluators.bounds import concentration
from evaluators.bounds.evidence import Evidence
from evaluators.measures.base import Measure, Method, MonotoneMeasure, outward
from evaluators.measures.law import Law
from mcp_gym import checks as check
from mcp_gym.aliases import Floats

__all__ = ["Lipschitz", "Monotone"]

#: A user's loss, spectrum or φ. It may take a whole array, or only one number at a time.
NumberFunction = Callable[[Any], ArrayLike]


def elementwise(name: str, function: NumberFunction) -> Callable[[Floats], Floats]:
    """A user's function of one number, as a function of arrays. ``name`` is for errors."""
    if not callable(function):
        raise TypeError(f"{name} must be a function of one number, got {function!r}")

    def one_at_a_time(values: Floats) -> Floats:
        return np.asarray(np.vectorize(function, otypes=[float])(values))

    def apply(values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            try:
                result = np.asarray(function(values), dtype=np.float64)
            except (TypeError, ValueError):  # as from math.exp, or max(x, 0)
                return one_at_a_time(values)
            if result.shape != values.shape:  # as from a constant
                return one_at_a_time(values)
            return result

    return apply


@dataclass(frozen=True)
class _Custom(Measure):
    function: Callable[[Floats, Floats], float]
    in_cost_units = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise TypeError(f"function must take (values, weights), got {self.function!r}")

    def of(self, law: Law) -> float:
        # Copies, since the function may change them in place.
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
        self._check_number("constant", "(0, inf)")

    def methods(self) -> dict[str, Method]:
        method = Method(self._wasserstein, two_sided=True)
        return {"dkw": method, "truncation": method, **super().methods()}

    def _wasserstein(self, evidence: Evidence, error: float, upper: bool) -> float:
        """The estimate ± the constant times a bound on W₁. Proof: docs/methods.md, "The band"."""
        from_sampling = concentration.wasserstein_radius(evidence.b - evidence.a, evidence.n, error)
        # It need not be monotone, so an unfinished episode may move it by going either way.
        farthest = np.maximum(evidence.high - evidence.totals, evidence.totals - evidence.low)
        distance = from_sampling + float(farthest.mean())
        return outward(self.of(Law.of_sample(evidence.ranked)), self.constant * distance, upper)
