"""What every risk measure is, and the bounds that any monotone one has for free."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from decimal import Decimal
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evaluators.bounds import band, bins, concentration, pilot, resampling
from evaluators.bounds.evidence import Bound, Evidence
from evaluators.data.table import Design
from evaluators.data.tails import SubExponential
from evaluators.measures.law import Law
from mcp_gym import checks as check
from mcp_gym.aliases import Floats

_FOR_THE_BAND = 0.05  # of the error of an upper bound that a pilot chooses
#: The measures that can be spelled with numbers alone, by name.
SPELLINGS: dict[str, Callable[..., "Measure"]] = {}


class Method(NamedTuple):
    """A way to bound a measure, proved for ``designs``. A ``joint`` error covers both sides.

    One with a condition ``when`` cannot be asked for by name. It takes the place of those after it
    for the evidence that meets the condition, which must never read the values. One that is
    ``anytime`` holds at every number of episodes at once.
    """

    bound: Bound
    joint: bool = False
    approximate: bool = False
    designs: frozenset[Design] = frozenset({Design.INDEPENDENT})
    when: Callable[[Evidence], bool] | None = None
    anytime: bool = False

    def suits(self, evidence: Evidence) -> bool:
        return self.when is None or self.when(evidence)


@dataclass(frozen=True)
class Measure(ABC):
    """A risk measure: a hashable value that maps a law of costs to a number. Higher is worse.

    Call it on a sample, or on values and their weights.
    """

    #: How the measure is spelled on the command line and in records.
    name: ClassVar[str]
    #: Whether the measure is in the units of the cost, and moves with it.
    in_cost_units: ClassVar[bool] = True

    def __init_subclass__(cls, spelled: bool = False) -> None:
        """``spelled=True`` offers a measure whose fields are numbers on the command line."""
        cls.name = cls.__name__.lower()
        if spelled:
            SPELLINGS[cls.name] = cls

    def __call__(self, values: ArrayLike, weights: ArrayLike | None = None) -> float:
        return self.of(Law.of(values, weights))

    def __str__(self) -> str:
        return " ".join([type(self).__name__, *self._arguments()])

    @property
    def key(self) -> str:
        """The measure's spelling, such as ``cvar:0.95``."""
        return ":".join([self.name, *self._arguments()])

    @property
    def share(self) -> float:
        """The worst share of episodes that the measure reads."""
        return 1.0

    def stands_for(self, other: "Measure") -> bool:
        """Whether a certificate for this measure is one for ``other``."""
        return self == other

    @abstractmethod
    def of(self, law: Law) -> float:
        """The measure of a law."""

    def methods(self) -> dict[str, Method]:
        """The ways to bound this measure, by name. The first that suits is the default."""
        return {
            "binned-bootstrap": Method(self._binned_bootstrap, approximate=True, when=_is_large),
            "bootstrap": Method(self._bootstrap, approximate=True),
        }

    def limit(self, a: float, b: float, upper: bool) -> float:
        """The most, or least, that the measure can be for a cost in [a, b]."""
        return math.inf if upper else -math.inf

    def under_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float | None:
        """A bound from a declared tail, or None if the usual one should be used."""
        return None

    def _arguments(self) -> list[str]:
        values = [getattr(self, item.name) for item in fields(self)]
        return [
            repr(value).removesuffix(".0")
            if isinstance(value, int | float)
            else getattr(value, "__name__", type(value).__name__).strip("<>")
            for value in values
        ]

    def _set(self, name: str, within: str = "(-inf, inf)") -> None:
        """Validate a numeric field, and store it as a float."""
        object.__setattr__(self, name, check.number(name, getattr(self, name), within))

    def _bootstrap(self, evidence: Evidence, error: float, upper: bool) -> float:
        if self not in evidence.memo:
            draws = resampling.counts(evidence.n)
            laws = (Law.of_sample(np.repeat(evidence.ranked, counts)) for counts in draws)
            evidence.memo[self] = [self.of(law) for law in laws]
        return float(np.quantile(evidence.memo[self], 1 - error if upper else error))

    def _binned_bootstrap(self, evidence: Evidence, error: float, upper: bool) -> float:
        """The same, with each value moved to the middle of its bin and the estimate moved back."""
        if self not in evidence.memo:
            values, shares = bins.middles(evidence.ranked)
            moved = self.of(Law.of_ranked(values, shares)) - self.of(Law.of_sample(evidence.ranked))
            draws = resampling.binned_shares(shares, evidence.n)
            evidence.memo[self] = [self.of(Law.of_ranked(values, draw)) - moved for draw in draws]
        return self._bootstrap(evidence, error, upper)


def _is_large(evidence: Evidence) -> bool:
    return evidence.n >= bins.FEWEST


class MonotoneMeasure(Measure, ABC):
    """A measure that never falls when a cost rises. Define `of`, and a band certifies it."""

    #: Whether `of` copes with an atom at minus infinity.
    takes_unbounded_gains: ClassVar[bool] = False

    def edge(self, law: Law, upper: bool) -> float:
        """The measure of a law that may have infinite atoms, with numerical error pushed out."""
        if law.values[0] == math.inf:
            return math.inf
        finite = law.values[np.isfinite(law.values)]
        if len(finite) < len(law.values) and not (self.takes_unbounded_gains and finite.size):
            return -math.inf
        value = self.of(law)
        margin = 1e-12 * float(finite[0] - finite[-1] + abs(finite[0]))
        return value + margin if upper else value - margin

    def limit(self, a: float, b: float, upper: bool) -> float:
        end = b if upper else a
        return end if math.isinf(end) else self.of(Law.of_sample(np.array([end])))

    def lipschitz(self, width: float) -> float | None:
        """The Lipschitz constant in Wasserstein distance over a range of this width, if known."""
        return None

    def methods(self) -> dict[str, Method]:
        methods = {"band": Method(self._band), "dkw": Method(self._dkw)}
        if self.lipschitz(1.0) is not None:
            methods["truncation"] = Method(self._wasserstein, joint=True)
        return methods | super().methods()

    def _band(self, evidence: Evidence, error: float, upper: bool) -> float:
        edge = band.order_statistics(evidence, self.share, error, upper)
        return self.edge(Law.of_ranked(*edge), upper)

    def _dkw(self, evidence: Evidence, error: float, upper: bool) -> float:
        return self.edge(Law.of_ranked(*band.dkw(evidence, error, upper)), upper)

    def _wasserstein(self, evidence: Evidence, error: float, upper: bool) -> float:
        width = evidence.b - evidence.a
        radius = concentration.wasserstein_radius(width, evidence.n, error)
        if 0 < width < math.inf:
            radius *= self.lipschitz(width) or 0.0
        return self._around(evidence, radius, upper)

    def _around(self, evidence: Evidence, radius: float, upper: bool) -> float:
        """The measure of one side's sample, moved outward by a radius."""
        value = self.edge(Law.of_sample(evidence.side(upper)[0]), upper)
        return value + radius if upper else value - radius


class LeastMean(MonotoneMeasure, ABC):
    """A measure that is the least of a family of means, of which a pilot can choose one."""

    @abstractmethod
    def dual(self, seen: pilot.Pilot) -> pilot.Dual | None:
        """The member of the family that is least for the pilot."""

    def methods(self) -> dict[str, Method]:
        return {"pilot": Method(self._piloted, when=pilot.suits), **super().methods()}

    def _piloted(self, evidence: Evidence, error: float, upper: bool) -> float:
        if not upper:
            return self._band(evidence, error, upper)
        # The band stands by for a pilot that was misled, or whose episodes were left unfinished.
        banded = self._band(evidence, error * _FOR_THE_BAND, upper)
        piloted = pilot.upper(evidence, self.dual, error * (1 - _FOR_THE_BAND))
        rounding = 1e-12 * (abs(evidence.b) + abs(float(evidence.highs[-1])))
        return min(banded, piloted + rounding)


@dataclass(frozen=True)
class Levelled(MonotoneMeasure, ABC):
    """A measure with a level: 0.95 stands for the worst 5%."""

    level: float = 0.95

    def __post_init__(self) -> None:
        self._set("level", "(0, 1)")

    @property
    def tail(self) -> float:
        """1 − level, subtracted in decimal so that 0.95 gives 0.05."""
        return float(1 - Decimal(repr(self.level)))


def parse(text: str) -> Measure:
    """The measure spelled ``name`` or ``name:number``. A level may be given as the worst share.

    Examples
    --------
    >>> parse("cvar:0.9")
    CVaR(level=0.9)
    >>> parse("cvar:5%")
    CVaR(level=0.95)
    """
    name, *numbers = text.strip().lower().split(":")
    build = SPELLINGS[check.choice("a measure's name", name, sorted(SPELLINGS))]
    takes_a_level = isinstance(build, type) and issubclass(build, Levelled)
    try:
        return build(*map(_level if takes_a_level else float, numbers))
    except (TypeError, ValueError) as error:
        problem = str(error).split("() ")[-1].replace("positional ", "")
        raise ValueError(f"cannot read the measure {text!r}: {problem}") from None


def _level(text: str) -> float:
    if not text.endswith("%"):
        return float(text)
    worst = float(text.removesuffix("%"))
    if worst > 50:
        raise ValueError(
            f"a percentage is the worst share, so level {worst / 100:g} is {100 - worst:g}%"
        )
    return float(1 - Decimal(repr(worst)) / 100)


def elementwise(name: str, function: Any) -> Callable[[Floats], Floats]:
    """A user's function of one number, as a function of arrays."""
    if not callable(function):
        raise TypeError(f"{name} must be a function of one number, got {function!r}")
    scalar = np.vectorize(function, otypes=[float])

    def apply(values: Floats) -> Floats:
        with np.errstate(all="ignore"):
            try:
                result = np.asarray(function(values), dtype=np.float64)
            except (TypeError, ValueError):  # it takes one number at a time
                return np.asarray(scalar(values))
            return result if result.shape == values.shape else scalar(values)

    return apply
