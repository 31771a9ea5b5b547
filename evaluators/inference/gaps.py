"""Why a bound is infinite, or no better than the range."""

import math
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from evaluators.bounds.binomial import episodes_to_see
from evaluators.data.sample import CostSample
from evaluators.inference import spending
from evaluators.inference.certificates import SIDES, Certificate
from evaluators.inference.certifier import bracket_ends
from evaluators.inference.request import Request
from evaluators.measures import Measure, VaR
from evaluators.measures.base import Levelled


class Cause(Enum):
    TOO_FEW_FOR_THE_LEVEL = auto()
    TOO_FEW_TO_CLIP = auto()
    UNFINISHED_EPISODES = auto()
    NO_RANGE = auto()
    ESTIMATE_AT_THE_END = auto()
    TOO_FEW_CLEAR_OF_THE_END = auto()


class Gap(NamedTuple):
    """A side of a certificate that says nothing. ``episodes`` are those needed, or unfinished."""

    measure: Measure
    upper: bool
    infinite: bool
    cause: Cause
    episodes: int = 0


def gaps(
    certificates: Iterable[Certificate], sample: CostSample, request: Request
) -> Iterator[Gap]:
    """Each side that was asked for, and is at the end of what is possible."""
    for found in certificates:
        least = found.measure.limit(*sample.total_range, upper=False)
        most = found.measure.limit(*sample.total_range, upper=True)
        if least == most:
            continue
        sides = SIDES[request.side]
        if False in sides and found.low <= least:
            yield _gap(found, sample, request, upper=False, end=least)
        if True in sides and found.high >= most:
            yield _gap(found, sample, request, upper=True, end=most)


def _gap(
    found: Certificate, sample: CostSample, request: Request, *, upper: bool, end: float
) -> Gap:
    """The first cause that applies."""
    measure = found.measure
    is_infinite = math.isinf(end)

    def because(cause: Cause, episodes: int = 0) -> Gap:
        return Gap(measure, upper, is_infinite, cause, episodes)

    needs_a_range = upper and is_infinite and not isinstance(measure, VaR)
    if isinstance(measure, Levelled) and not needs_a_range:
        needed = _episodes_for_the_level(found, request, upper)
        if len(sample) < needed:
            return because(Cause.TOO_FEW_FOR_THE_LEVEL, needed)
    unfinished = _unfinished_at_the_end(sample, upper)
    if unfinished:
        return because(Cause.UNFINISHED_EPISODES, unfinished)
    if is_infinite and found.share:
        return because(Cause.TOO_FEW_TO_CLIP, _episodes_to_clip(found, request))
    if is_infinite:
        return because(Cause.NO_RANGE)
    if math.isclose(found.estimate, end, rel_tol=1e-9, abs_tol=1e-12):
        return because(Cause.ESTIMATE_AT_THE_END)
    return because(Cause.TOO_FEW_CLEAR_OF_THE_END)


def _episodes_for_the_level(found: Certificate, request: Request, upper: bool) -> int:
    """An upper bound needs an episode in the worst share, and a lower bound one outside it."""
    share = found.measure.share
    if not upper and share < 1:
        share = 1 - share
    error = request.side_error(found.measure, found.error, upper)
    return episodes_to_see(share, min(error, spending.LARGEST_SIDE_ERROR))


def _unfinished_at_the_end(sample: CostSample, upper: bool) -> int:
    """The number of unfinished episodes whose intervals reach this end of the range."""
    a, b = sample.total_range
    edges = sample.high if upper else sample.low
    end = b if upper else a
    return int(np.count_nonzero((edges == end) & (sample.totals != edges)))


def _episodes_to_clip(found: Certificate, request: Request) -> int:
    whole_error = found.error * len(SIDES[request.side])
    errors = spending.over_clipping(whole_error, bracket_ends(found.measure))
    return episodes_to_see(found.share, errors.each_bracket_end)
