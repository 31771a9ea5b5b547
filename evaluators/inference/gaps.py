"""Why a bound is infinite, or no better than the range."""

import math
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from evaluators.bounds.binomial import episodes_to_see
from evaluators.data.sample import CostSample
from evaluators.inference.certificates import SIDES, Certificate
from evaluators.inference.request import Request
from evaluators.inference.spending import over_clipping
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
    for found in certificates:
        least, most = (found.measure.limit(*sample.total_range, upper) for upper in SIDES["both"])
        if least == most:
            continue
        for upper in SIDES[request.side]:
            end = most if upper else least
            if (found.high >= end) if upper else (found.low <= end):
                cause, episodes = _cause(found, sample, request, upper, end)
                yield Gap(found.measure, upper, math.isinf(end), cause, episodes)


def _cause(
    found: Certificate, sample: CostSample, request: Request, upper: bool, end: float
) -> tuple[Cause, int]:
    measure = found.measure
    share = measure.share if upper or measure.share == 1 else 1 - measure.share
    needed = episodes_to_see(share, min(request.on_side(measure, found.error, upper), 0.5))
    needs_a_range = upper and math.isinf(end) and not isinstance(measure, VaR)
    if len(sample) < needed and isinstance(measure, Levelled) and not needs_a_range:
        return Cause.TOO_FEW_FOR_THE_LEVEL, needed
    edge = sample.high if upper else sample.low
    vague = np.count_nonzero((edge == sample.total_range[upper]) & (sample.totals != edge))
    if vague:
        return Cause.UNFINISHED_EPISODES, int(vague)
    if math.isinf(end) and found.share:
        for_bracket, _ = over_clipping(found.error * len(SIDES[request.side]), 4)
        return Cause.TOO_FEW_TO_CLIP, episodes_to_see(found.share, for_bracket)
    if math.isinf(end):
        return Cause.NO_RANGE, 0
    if math.isclose(found.estimate, end, rel_tol=1e-9, abs_tol=1e-12):
        return Cause.ESTIMATE_AT_THE_END, 0
    return Cause.TOO_FEW_CLEAR_OF_THE_END, 0
