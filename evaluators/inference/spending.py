"""The one place that shares out the error, 1 − confidence. Every split is a union bound."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple, TypeVar

from evaluators.data.sample import CostSample
from evaluators.measures import Measure

FIRST_LOOK = 250
_FOR_LIMITS = 0.9  # for the measures with a limit, when there are others
_FOR_PASSING = 0.75  # of a limited measure's error, for the side that can pass
_FOR_BRACKETS = 0.3  # of a clipped certificate's error, for finding its quantiles
_EARLY_LOOKS = (FIRST_LOOK, 500, 1000)
_GROWTH = 1.35
_FULL_WEIGHT = 2500  # smaller looks get less of the error, since a late stop costs little there
_FOR_AIMED = 0.35  # of an audit's error, for the one look that the first look aims
_FIRST_TRY, _SECOND_TRY = 0.85, 0.12  # when running to a width
_FOR_PLANNED = 0.9  # of a callback's error, for the evaluations of its first `learn`
# Of a comparison's error, for the policies' own certificates.
_FOR_OWN_IN_PAIRS, _FOR_OWN_IN_A_GATE, _FOR_OWN_IN_RUNS = 0.15, 0.05, 0.2
_Name = TypeVar("_Name")


class Look(NamedTuple):
    """Episodes ``skip`` to ``episodes``, certified with this error."""

    episodes: int
    error: float
    skip: int = 0


def at_its_look(confidence: float, sample: CostSample) -> float:
    """The error for a sample. The shares of all the looks that its run had add up to 1."""
    return (1 - confidence) * sample.table.look_share


def over_measures(
    error: float, measures: Sequence[Measure], limited: Collection[Measure]
) -> dict[Measure, float]:
    """Each measure's share. Those that have a limit get most."""
    others = len(measures) - len(limited)
    if not limited or not others:
        return dict.fromkeys(measures, error / len(measures))
    with_limit = error * _FOR_LIMITS / len(limited)
    without = error * (1 - _FOR_LIMITS) / others
    return {measure: with_limit if measure in limited else without for measure in measures}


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


def against_a_limit(mean_error: float, can_pass: bool) -> float:
    """One side's error. The one that can pass gets more, since that takes longer than failing."""
    return 2 * mean_error * (_FOR_PASSING if can_pass else 1 - _FOR_PASSING)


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
