"""The one place that shares out the error, 1 − confidence. Every split is a union bound."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

from evaluators.data.sample import CostSample
from evaluators.measures import Measure

FIRST_LOOK = 250
_FOR_LIMITS = 0.9  # for the measures with a limit, when there are others
_FOR_PASSING = 0.75  # of a limited measure's error, for the side that can pass
_FOR_PASSING_ANYTIME = 0.54  # the same for a martingale, which takes as long to fail
_FOR_THE_TAIL, _FOR_ITS_SAFE_SIDE = 0.7, 0.85  # when the measures are the default ones
_FOR_BRACKETS = 0.3  # of a clipped certificate's error, for finding its quantiles
_EARLY_LOOKS = (FIRST_LOOK, 500, 1000)
_GROWTH = 1.35
_BEYOND_FORECAST = 1.1
_FULL_WEIGHT = 2500  # smaller looks get less of the error, since a late stop costs little there
_FOR_AIMED = 0.35  # of an audit's error, for the one look that the first look aims
_FIRST_GLANCE, _GLANCE_GROWTH = 10, 1.01
_FOR_GLANCES = 0.1  # of an audit's error, when it has limits on other measures than probabilities
_FIRST_TRY, _SECOND_TRY = 0.85, 0.12  # when running to a width
_FOR_PLANNED = 0.9  # of a callback's error, for the evaluations of its first `learn`
# Of a comparison's error, for the policies' own certificates.
_FOR_OWN_IN_PAIRS, _FOR_OWN_IN_A_GATE, _FOR_OWN_IN_RUNS = 0.15, 0.05, 0.2
_Name = TypeVar("_Name")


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
    """An audit's looks, and the error kept for one whose size is aimed.

    ``glances`` are further looks, close together, which may be passed over.
    """

    looks: list[Look]
    aimed: float
    glances: list[Look]


class Focus(NamedTuple):
    """A measure that gets ``share`` of a signal's error, and its upper bound ``safe`` of that."""

    measure: Measure
    share: float = _FOR_THE_TAIL
    safe: float = _FOR_ITS_SAFE_SIDE


def at_its_look(confidence: float, sample: CostSample) -> float:
    """The error for a sample. The shares of all the looks that its run had add up to 1."""
    return (1 - confidence) * sample.table.look_share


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
    more = error * share / len(favoured)
    less = error * (1 - share) / others
    return {measure: more if measure in favoured else less for measure in measures}


def over_signals(
    limited: Mapping[_Name, int], asked: Mapping[_Name, int], unasked: Mapping[_Name, int]
) -> dict[_Name, float]:
    """Each signal's share, from its number of measures. Each signal is in one of the groups.

    The first group that has any gets most, and so on for the rest.
    """
    groups = [group for group in (limited, asked, unasked) if group]
    shares: dict[_Name, float] = {}
    left = 1.0
    for group in groups:
        for_group = left if group is groups[-1] else left * _FOR_LIMITS
        left -= for_group
        shares |= {name: for_group * size / sum(group.values()) for name, size in group.items()}
    return shares


def over_clipping(error: float, brackets: int) -> tuple[float, float]:
    """The error for each end of a bracket on a quantile, and all that is left for the bounds."""
    return error * _FOR_BRACKETS / brackets, error * (1 - _FOR_BRACKETS)


def over_sides(mean_error: float, share: float, is_favoured: bool) -> float:
    """One side's error, when the favoured side gets ``share`` of both."""
    return 2 * mean_error * (share if is_favoured else 1 - share)


def against_a_limit(mean_error: float, can_pass: bool, anytime: bool = False) -> float:
    """One side's error. The one that can pass gets more, since that takes longer than failing."""
    return over_sides(mean_error, _FOR_PASSING_ANYTIME if anytime else _FOR_PASSING, can_pass)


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


def over_an_audit(error: float, most: int) -> tuple[list[Look], float]:
    """Looks of growing sizes up to ``most``, and the error kept for one whose size is aimed."""
    aimed = error * _FOR_AIMED if most >= 3 * FIRST_LOOK else 0.0
    sizes = list(_EARLY_LOOKS)
    while sizes[-1] < most:
        sizes.append(round(sizes[-1] * _GROWTH))
    # A look just short of the last would add little.
    sizes = [*(size for size in sizes if size * 1.15 < most), most]
    weights = {size: min(size, _FULL_WEIGHT) for size in sizes}
    total = sum(weights.values())
    return [Look(size, (error - aimed) * weights[size] / total) for size in sizes], aimed


def with_aimed(looks: list[Look], seen: int, needed: int, error: float, most: int) -> list[Look]:
    """With a look that ``seen`` episodes forecast to be enough, and which leaves them out."""
    size = min(seen + math.ceil(_BEYOND_FORECAST * needed), most)
    aimed = Look(size, error, skip=seen)
    return sorted([*looks, aimed], key=lambda look: (look.episodes, -look.skip))


def over_a_watch(error: float, most: int, *, has_others: bool) -> Schedule:
    """An audit with limits on probabilities, and if it ``has_others``, on other measures too.

    The last look and the aimed one keep bounds for their own sizes, which are tighter there. What
    they leave goes to a martingale, once for all the other looks. Any measure that has none pays
    look by look, so the looks' errors add up to ``error`` as well.
    """
    looks, aimed = over_an_audit(error, most)
    if len(looks) == 1:
        return Schedule(looks, aimed, [])
    if has_others:
        for_glances = error * _FOR_GLANCES
        (*early, last), aimed = over_an_audit(error - for_glances, most)
    else:
        early, last, aimed = [], looks[-1], 0.0
        for_glances = error - last.error
    anytime = error - aimed - last.error
    sizes = [_FIRST_GLANCE]
    while (size := math.ceil(sizes[-1] * _GLANCE_GROWTH)) < most:
        sizes.append(size)
    glances = [Look(size, for_glances / len(sizes), anytime=anytime) for size in sizes]
    return Schedule([*(look._replace(anytime=anytime) for look in early), last], aimed, glances)


def over_tries(error: float) -> Iterator[float]:
    """The errors of the tries at a width."""
    yield error * _FIRST_TRY
    yield error * _SECOND_TRY
    for number in count(1):
        yield _dwindling(error * (1 - _FIRST_TRY - _SECOND_TRY), number)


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
        """Only the first plan counts."""
        self._planned = self._planned or looks

    @property
    def next_error(self) -> float:
        if self._planned_taken < self._planned:
            return self._error * _FOR_PLANNED / self._planned
        return _dwindling(self._error * (1 - _FOR_PLANNED), self.taken - self._planned_taken + 1)

    def take(self) -> float:
        error = self.next_error
        if self._planned_taken < self._planned:
            self._planned_taken += 1
        self.taken += 1
        return error


def _dwindling(error: float, number: int) -> float:
    """The share of the ``number``-th of endless looks: Σ 1/(j(j + 1)) is 1."""
    return error / (number * (number + 1))
