"""The one place that shares out the error, 1 − confidence.

Every split is a union bound: if the parts' chances of missing add up to the error, then all the
parts hold together but for that error. So the sizes of the shares affect width and never validity.
The table in docs/methods.md, "Many looks", lists them all.
"""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

from evaluators.data.sample import CostSample
from evaluators.measures import Measure

_Name = TypeVar("_Name")

# ---- Within one report: over signals, then measures, then sides. ----

#: For the signals or measures that have a limit, when there are others.
_FOR_LIMITS = 0.9
#: Of a limited measure's error, for the side that can pass. Passing takes longer than failing.
_FOR_PASSING = 0.75
#: The same for a martingale, which takes about as long to fail.
_FOR_PASSING_ANYTIME = 0.54
# When the measures are the default ones: for CVaR, and of that for its upper bound.
_FOR_THE_FOCUS = 0.7
_FOR_ITS_UPPER_BOUND = 0.85
#: Of a clipped certificate's error, for bracketing its quantiles.
_FOR_BRACKETS = 0.3
#: No bound is computed at a larger error, since it would lie on the wrong side of its estimate.
LARGEST_SIDE_ERROR = 0.5


class SideSplit(NamedTuple):
    """How two sides share their error.

    The favoured side gets ``share`` of it, or ``anytime_share`` if the bound holds at every size.
    """

    favours_upper: bool
    share: float
    anytime_share: float

    def side_error(self, mean_error: float, upper: bool, anytime: bool = False) -> float:
        """One side's error, given the average of the two."""
        share = self.anytime_share if anytime else self.share
        if upper != self.favours_upper:
            share = 1 - share
        return 2 * mean_error * share


EVEN_SIDES = SideSplit(favours_upper=True, share=0.5, anytime_share=0.5)


class Focus(NamedTuple):
    """A measure that gets ``share`` of a signal's error. Its upper bound gets ``safe`` of that."""

    measure: Measure
    share: float = _FOR_THE_FOCUS
    safe: float = _FOR_ITS_UPPER_BOUND

    @property
    def sides(self) -> SideSplit:
        return SideSplit(favours_upper=True, share=self.safe, anytime_share=self.safe)


class ClippingErrors(NamedTuple):
    """The error for each end of each bracket on a quantile, and for all the bounds together."""

    each_bracket_end: float
    bounds: float


def over_signals(
    limited: Mapping[_Name, int], asked: Mapping[_Name, int], unasked: Mapping[_Name, int]
) -> dict[_Name, float]:
    """Each signal's share of a report's error.

    Each signal is in one of the three groups, with its number of measures. Each group gets most of
    what the earlier ones left, and shares that by those numbers. The last gets all that is left.
    """
    groups = [group for group in (limited, asked, unasked) if group]
    shares: dict[_Name, float] = {}
    left = 1.0
    for group in groups:
        for_group = left if group is groups[-1] else left * _FOR_LIMITS
        left -= for_group
        all_measures = sum(group.values())
        for name, measures in group.items():
            shares[name] = for_group * measures / all_measures
    return shares


def over_measures(
    error: float,
    measures: Sequence[Measure],
    favoured: Collection[Measure],
    share: float = _FOR_LIMITS,
) -> dict[Measure, float]:
    """Each measure's error. The ``favoured`` ones, such as those with a limit, get ``share``."""
    others = len(measures) - len(favoured)
    if not favoured or not others:
        return dict.fromkeys(measures, error / len(measures))
    each_favoured = error * share / len(favoured)
    each_other = error * (1 - share) / others
    return {measure: each_favoured if measure in favoured else each_other for measure in measures}


def sides_of_a_limit(*, upper_can_pass: bool) -> SideSplit:
    """The split for a measure with a limit or a margin. The side that can pass gets more."""
    return SideSplit(upper_can_pass, share=_FOR_PASSING, anytime_share=_FOR_PASSING_ANYTIME)


def over_clipping(error: float, bracket_ends: int) -> ClippingErrors:
    """The split of the whole error of a claim about a clipped cost."""
    return ClippingErrors(error * _FOR_BRACKETS / bracket_ends, error * (1 - _FOR_BRACKETS))


# ---- Over several policies. ----

# Of a comparison's error, for the policies' own certificates.
_FOR_OWN_IN_PAIRS = 0.15
_FOR_OWN_IN_A_GATE = 0.05
_FOR_OWN_IN_RUNS = 0.2


def confidence_of_each(confidence: float, parts: int) -> float:
    """The confidence that each of several claims needs, for all to hold together."""
    return 1 - (1 - confidence) / parts


def for_own_reports(*, is_paired: bool, has_margins: bool) -> float:
    """The share of a comparison's error for the policies' certificates. Differences get the rest.

    With neither pairs nor margins, a difference just subtracts those certificates.
    """
    if has_margins:
        return _FOR_OWN_IN_A_GATE
    return _FOR_OWN_IN_PAIRS if is_paired else 1.0


def for_runs_certificates(error: float) -> float:
    """What training runs' own certificates share. The rest lets five runs bound a median."""
    return error * _FOR_OWN_IN_RUNS


# ---- Over the looks of an audit. A look certifies the episodes so far, and may end the run. ----

FIRST_LOOK = 250
_EARLY_LOOKS = (FIRST_LOOK, 500, 1000)
_LOOK_GROWTH = 1.35
#: A look within this factor of the last would add little.
_TOO_CLOSE_TO_THE_LAST = 1.15
#: Smaller looks get less of the error, since stopping one look late costs little there.
_FULL_WEIGHT_SIZE = 2500

# One look is *aimed*: the first look's episodes forecast its size, so it leaves them out.
_FOR_THE_AIMED_LOOK = 0.35
_FEWEST_TO_AIM = 3 * FIRST_LOOK
_BEYOND_FORECAST = 1.1

# *Glances* are further looks, close together, for an audit with a limit on a probability.
_FIRST_GLANCE = 10
_GLANCE_GROWTH = 1.01
#: Their share, when other measures have limits too.
_FOR_GLANCES = 0.1


class Look(NamedTuple):
    """Episodes ``skip`` to ``episodes``, certified with this error.

    ``anytime`` is the error of a bound that holds at every size, which several looks share. Where
    it is not 0, such a bound takes the place of one for this size alone.
    """

    episodes: int
    error: float
    skip: int = 0
    anytime: float = 0.0


class Schedule(NamedTuple):
    """An audit's looks, the error kept for the aimed one, and glances that may be passed over."""

    looks: list[Look]
    aimed: float
    glances: list[Look]


def at_its_look(confidence: float, sample: CostSample) -> float:
    """The error for a sample. The shares of all the looks that its run had add up to 1."""
    return (1 - confidence) * sample.table.look_share


def over_an_audit(error: float, most: int) -> tuple[list[Look], float]:
    """Looks of growing sizes up to ``most``, and the error kept for the aimed look."""
    aimed = error * _FOR_THE_AIMED_LOOK if most >= _FEWEST_TO_AIM else 0.0
    weights = {size: min(size, _FULL_WEIGHT_SIZE) for size in _look_sizes(most)}
    all_weights = sum(weights.values())
    looks = [Look(size, (error - aimed) * weight / all_weights) for size, weight in weights.items()]
    return looks, aimed


def with_aimed(looks: list[Look], seen: int, needed: int, error: float, most: int) -> list[Look]:
    """With a look that ``seen`` episodes forecast to be enough, and which leaves them out."""
    size = min(seen + math.ceil(_BEYOND_FORECAST * needed), most)
    aimed = Look(size, error, skip=seen)
    # It comes before any other of its size, so that an audit's last look has every episode.
    return sorted([*looks, aimed], key=lambda look: (look.episodes, -look.skip))


def over_an_audit_with_glances(error: float, most: int, *, has_others: bool) -> Schedule:
    """An audit with limits on probabilities, and if it ``has_others``, on other measures too.

    The error adds up in two ways. A measure with no martingale pays each look's and each glance's
    own ``error``. A probability pays that only at the last look and the aimed one, where a bound
    for one size is tighter. For all the other sizes it pays ``anytime``, once.

    Proof: docs/methods.md, "A probability at every size".
    """
    looks, aimed = over_an_audit(error, most)
    if len(looks) == 1:
        return Schedule(looks, aimed, glances=[])
    if has_others:
        for_glances = error * _FOR_GLANCES
        looks, aimed = over_an_audit(error - for_glances, most)
    else:  # glances take the place of every look but the last
        looks = [looks[-1]]
        aimed = 0.0
        for_glances = error - looks[-1].error

    *early_looks, last_look = looks
    anytime = error - aimed - last_look.error
    early_looks = [look._replace(anytime=anytime) for look in early_looks]
    sizes = _glance_sizes(most)
    glances = [Look(size, for_glances / len(sizes), anytime=anytime) for size in sizes]
    return Schedule([*early_looks, last_look], aimed, glances)


def _look_sizes(most: int) -> list[int]:
    sizes = list(_EARLY_LOOKS)
    while sizes[-1] < most:
        sizes.append(round(sizes[-1] * _LOOK_GROWTH))
    earlier = [size for size in sizes if size * _TOO_CLOSE_TO_THE_LAST < most]
    return [*earlier, most]


def _glance_sizes(most: int) -> list[int]:
    sizes = []
    size = _FIRST_GLANCE
    while size < most:
        sizes.append(size)
        size = math.ceil(size * _GLANCE_GROWTH)
    return sizes


# ---- Over looks that may go on for ever. ----

# When running to a width.
_FOR_THE_FIRST_TRY = 0.85
_FOR_THE_SECOND_TRY = 0.12
#: Of a callback's error, for the evaluations of its first `learn`.
_FOR_PLANNED_LOOKS = 0.9


def over_tries(error: float) -> Iterator[float]:
    """The errors of the tries at a width."""
    yield error * _FOR_THE_FIRST_TRY
    yield error * _FOR_THE_SECOND_TRY
    for_later_tries = error * (1 - _FOR_THE_FIRST_TRY - _FOR_THE_SECOND_TRY)
    for number in count(1):
        yield _one_of_endless(for_later_tries, number)


class OpenEndedLooks:
    """Shares an error among evaluations whose number is not known in advance.

    Most goes evenly to those planned first, and later ones get less and less.
    """

    def __init__(self, error: float) -> None:
        self._error = error
        self._planned = 0
        self._planned_taken = 0
        self.taken = 0

    def plan(self, looks: int) -> None:
        """Say how many looks are expected. Only the first plan counts."""
        if not self._planned:
            self._planned = looks

    @property
    def next_error(self) -> float:
        if self._planned_taken < self._planned:
            return self._error * _FOR_PLANNED_LOOKS / self._planned
        unplanned_taken = self.taken - self._planned_taken
        return _one_of_endless(self._error * (1 - _FOR_PLANNED_LOOKS), unplanned_taken + 1)

    def take(self) -> float:
        """Spend the next look's error, and return it."""
        error = self.next_error
        if self._planned_taken < self._planned:
            self._planned_taken += 1
        self.taken += 1
        return error


def _one_of_endless(error: float, number: int) -> float:
    """The error of the ``number``-th of endless looks, from 1 on: Σ 1/(j(j + 1)) is 1."""
    return error / (number * (number + 1))
