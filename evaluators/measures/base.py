"""What every risk measure is, the bounds that any monotone one has for free, and their spelling."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, fields
from decimal import Decimal
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from evaluators.bounds import band, concentration, pilot
from evaluators.bounds.evidence import Bound, Evidence
from evaluators.data.tails import SubExponential
from evaluators.measures import bootstrap
from evaluators.measures.law import Law
from mcp_gym import checks as check

#: The share of the error that the band keeps, when a pilot chooses an upper bound.
_FOR_THE_BAND = 0.05
#: More than the rounding of a measure of a law, relative to the size of the law's values.
_ROUNDING = 1e-12
#: A class that has any of these has bounds of its own.
_DEFINE_BOUNDS = {"methods", "dual", "edge"}
#: The measures that can be spelled with numbers alone, by name.
SPELLINGS: dict[str, Callable[..., "Measure"]] = {}


class Method(NamedTuple):
    """A way to bound a measure from independent episodes.

    Attributes
    ----------
    bound
        Maps (evidence, error, upper) to one side's bound.
    two_sided
        Whether one error covers both sides at once.
    approximate
        Whether it guarantees nothing.
    anytime
        Whether it holds at every number of episodes at once.
    when
        A condition on the evidence, which must never read the totals. A method that has one cannot
        be asked for by name. Where the condition holds, it takes the place of those after it.
    """

    bound: Bound
    two_sided: bool = False
    approximate: bool = False
    anytime: bool = False
    when: Callable[[Evidence], bool] | None = None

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
        """The worst share of episodes that the measure reads. The others do not affect it."""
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
            "binned-bootstrap": Method(
                partial(bootstrap.binned, self.of), approximate=True, when=bootstrap.suits_bins
            ),
            "bootstrap": Method(partial(bootstrap.plain, self.of), approximate=True),
        }

    def refuse_borrowed_bounds(self) -> None:
        """Refuse a subclass that changes `of`, but keeps bounds that are only for its parent."""
        kind = type(self)
        source = next(cls for cls in kind.__mro__ if vars(cls).keys() & _DEFINE_BOUNDS)
        proved_for = getattr(source, "of", Measure.of)
        # Bounds that were written for the abstract `of` serve any.
        if proved_for not in (kind.of, Measure.of):
            raise ValueError(
                f"{kind.__name__} changes what {source.__name__} computes, so the bounds of "
                f"{source.__name__} are not proved for it; subclass Levelled or MonotoneMeasure "
                "instead, or use Monotone(function)"
            )

    def limit(self, a: float, b: float, upper: bool) -> float:
        """The most, or least, that the measure can be for a cost in [a, b]."""
        return math.inf if upper else -math.inf

    def bound_from_tail(
        self, evidence: Evidence, tail: SubExponential, error: float, upper: bool
    ) -> float | None:
        """A bound from a declared tail, or None if the method's own should be used."""
        return None

    def _arguments(self) -> list[str]:
        return [spell(getattr(self, field.name)) for field in fields(self)]

    def _check_number(self, name: str, within: str = "(-inf, inf)") -> None:
        """Validate a numeric field, and store it as a float."""
        object.__setattr__(self, name, check.number(name, getattr(self, name), within))


class MonotoneMeasure(Measure, ABC):
    """A measure that never falls when a cost rises. Define `of`, and a band certifies it.

    Proofs: docs/methods.md, "The band".
    """

    #: Whether `of` copes with an atom at minus infinity.
    takes_unbounded_gains: ClassVar[bool] = False

    def edge(self, law: Law, upper: bool) -> float:
        """`of`, rounded up or down, for a law that may have infinite atoms."""
        if law.values[0] == math.inf:
            return math.inf
        finite = law.values[np.isfinite(law.values)]
        has_infinite_gain = len(finite) < len(law.values)
        if not finite.size or (has_infinite_gain and not self.takes_unbounded_gains):
            return -math.inf
        rounding = _ROUNDING * float(finite[0] - finite[-1] + abs(finite[0]))
        return outward(self.of(law), rounding, upper)

    def limit(self, a: float, b: float, upper: bool) -> float:
        end = b if upper else a
        if math.isinf(end):
            return end
        return self.of(Law.of_sample(np.array([end])))

    def lipschitz(self, width: float) -> float | None:
        """The Lipschitz constant in Wasserstein distance over a range of this width, if known."""
        return None

    def methods(self) -> dict[str, Method]:
        methods = {"band": Method(self._band), "dkw": Method(self._dkw)}
        if self.lipschitz(1.0) is not None:
            methods["truncation"] = Method(self._wasserstein, two_sided=True)
        return methods | super().methods()

    def _band(self, evidence: Evidence, error: float, upper: bool) -> float:
        """The measure of the extreme law in the band on the order statistics."""
        values, weights = band.order_statistics(evidence, self.share, error, upper)
        return self.edge(Law.of_ranked(values, weights), upper)

    def _dkw(self, evidence: Evidence, error: float, upper: bool) -> float:
        """The measure of the extreme law in the DKW band."""
        values, weights = band.dkw(evidence, error, upper)
        return self.edge(Law.of_ranked(values, weights), upper)

    def _wasserstein(self, evidence: Evidence, error: float, upper: bool) -> float:
        """The estimate ± the Lipschitz constant times a bound on the Wasserstein distance."""
        width = evidence.b - evidence.a
        radius = concentration.wasserstein_radius(width, evidence.n, error)
        if 0 < width < math.inf:
            constant = self.lipschitz(width)
            assert constant is not None  # or `methods` would not offer this
            radius *= constant
        return outward(self._of_side(evidence, upper), radius, upper)

    def _of_side(self, evidence: Evidence, upper: bool) -> float:
        """The measure of the tops of the episodes' intervals, or of their bottoms."""
        values, _ = evidence.side(upper)
        return self.edge(Law.of_sample(values), upper)


class LeastMean(MonotoneMeasure, ABC):
    """A measure that is the least of a family of means, of which a pilot can choose one.

    Proof: docs/methods.md, "EVaR, OCE and spectral risk".
    """

    @abstractmethod
    def dual(self, seen: pilot.Pilot) -> pilot.Dual | None:
        """The member of the family that is least for the pilot, or None if that is unclear."""

    def methods(self) -> dict[str, Method]:
        return {"pilot": Method(self._piloted, when=pilot.suits), **super().methods()}

    def _piloted(self, evidence: Evidence, error: float, upper: bool) -> float:
        if not upper:
            return self._band(evidence, error, upper)
        # The band stands by for a pilot that was misled, or whose episodes were left unfinished.
        banded = self._band(evidence, error * _FOR_THE_BAND, upper)
        piloted = pilot.upper_bound(evidence, self.dual, error * (1 - _FOR_THE_BAND))
        rounding = _ROUNDING * (abs(evidence.b) + abs(float(evidence.highs[-1])))
        return min(banded, piloted + rounding)


@dataclass(frozen=True)
class Levelled(MonotoneMeasure, ABC):
    """A measure with a level: 0.95 stands for the worst 5%."""

    level: float = 0.95

    def __post_init__(self) -> None:
        self._check_number("level", "(0, 1)")

    @property
    def worst_share(self) -> float:
        """β = 1 − level, subtracted in decimal so that 0.95 gives 0.05."""
        return float(1 - Decimal(repr(self.level)))


def outward(value: float, distance: float, upper: bool) -> float:
    """A value moved up for an upper bound, and down for a lower one."""
    return value + distance if upper else value - distance


def spell(argument: object) -> str:
    """A measure's argument as its name shows it: a number in full, and a function by its name."""
    if isinstance(argument, int | float):
        return repr(argument).removesuffix(".0")
    name: str = getattr(argument, "__name__", type(argument).__name__)
    return name.strip("<>")  # of <lambda>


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
    read_number: Callable[[str], float] = _read_level if takes_a_level else float
    try:
        return build(*map(read_number, numbers))
    except (TypeError, ValueError) as error:
        # Python's message for a wrong number of arguments opens with "CVaR.__init__() ".
        problem = str(error).split("() ")[-1].replace("positional ", "")
        raise ValueError(f"cannot read the measure {text!r}: {problem}") from None


def _read_level(text: str) -> float:
    if not text.endswith("%"):
        return float(text)
    worst = float(text.removesuffix("%"))
    if worst > 50:
        raise ValueError(
            f"a percentage is the worst share, so level {worst / 100:g} is {100 - worst:g}%"
        )
    return float(1 - Decimal(repr(worst)) / 100)
