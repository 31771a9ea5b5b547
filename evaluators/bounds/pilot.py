"""Upper bounds on a measure that is the least of a family of means.

EVaR, OCE and spectral risk are each at most ``finish(E transform(D))`` for every value of a dual
variable. A pilot of a tenth of the episodes chooses that value, and Gaffke's bound on the others
does the rest. The proof is in the manual, under "EVaR, OCE and spectral risk".
"""

import hashlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from evaluators.bounds import gaffke
from evaluators.bounds.evidence import Evidence, downward, with_end
from mcp_gym.aliases import Floats, Ints

#: With fewer episodes, the band is about as tight.
FEWEST = 100
_ONE_IN = 10
_FORECAST_DRAWS = 8
_FORECAST_QUANTILE = 0.75  # a forecast leans high, since a second try at a width is dear
_UNSEEN = 1.5  # the pilot puts this times ln(1/δ)/n on the top of the range


class Pilot(NamedTuple):
    """The bottoms and the tops of the pilot's intervals, each sorted downward, and their weights.

    Both begin with the top of the range, at about the weight that the bound will give it.
    """

    lows: Floats
    highs: Floats
    weights: Floats

    def mean(self, values: Floats) -> float:
        return float(np.sum(self.weights * values))


class Dual(NamedTuple):
    """The measure of any law is at most ``finish`` of the mean of ``transform``. Both rise.

    It must be at least the dual that the pilot's full totals would have chosen, wherever in their
    intervals those are.
    """

    transform: Callable[[Floats], Floats]
    finish: Callable[[float], float] = float


#: Gives None if the pilot's intervals are too wide to say where its choice would be.
Chooser = Callable[[Pilot], Dual | None]


def suits(evidence: Evidence) -> bool:
    """Clipping needs a bound that rises with the range, which this is not proved to do."""
    return evidence.n >= FEWEST and math.isfinite(evidence.b) and not evidence.is_clipped


def upper(evidence: Evidence, choose: Chooser, error: float) -> float:
    """Bound the measure whose dual variable ``choose`` chooses."""
    if not evidence.is_forecast:
        return with_pilot(evidence, places(evidence), choose, error)
    draws = (places(evidence, draw) for draw in range(_FORECAST_DRAWS))
    bounds = [with_pilot(evidence, chosen, choose, error) for chosen in draws]
    return float(np.quantile(bounds, _FORECAST_QUANTILE, method="lower"))


def places(evidence: Evidence, draw: int = 0) -> Ints:
    """Which episodes are the pilot: a random choice, seeded by the sorted totals.

    Any fixed places would hold fixed ranks of a sorted input, and so depend on the other episodes.
    """
    digest = hashlib.shake_128(bytes([draw]))
    digest.update((evidence.ranked + 0.0).astype("<f8", copy=False).data)  # zero has one sign
    keys = np.frombuffer(digest.digest(8 * evidence.n), dtype="<u8")
    size = evidence.n // _ONE_IN
    return np.argpartition(keys, size)[:size]


def with_pilot(evidence: Evidence, chosen: Ints, choose: Chooser, error: float) -> float:
    """The bound, when the episodes at these places are the pilot."""
    unseen = min(-_UNSEEN * math.log(error) / evidence.n, 0.5)
    weights = np.append(unseen, np.full(len(chosen), (1 - unseen) / len(chosen)))
    lows = with_end(downward(evidence.low[chosen]), evidence.b, upper=True)
    highs = with_end(downward(evidence.high[chosen]), evidence.b, upper=True)
    dual = choose(Pilot(lows, highs, weights)) if math.isfinite(lows[-1]) else None
    if dual is None:
        return math.inf
    others = downward(np.delete(evidence.high, chosen))
    # The second is not needed for the proof. It stops a lucky choice of places from helping.
    means = (_mean(dual, values, evidence.b, error) for values in (others, evidence.highs))
    return dual.finish(max(means))


def _mean(dual: Dual, values: Floats, end: float, error: float) -> float:
    transformed = dual.transform(with_end(values, end, upper=True))
    if not np.isfinite(transformed).all():
        return math.inf
    ordered = np.maximum.accumulate(transformed[::-1])[::-1]  # as they are, but for rounding
    return gaffke.mean(ordered[1:], float(ordered[0]), error, upper=True)
