"""Upper bounds on a measure that is the least of a family of means.

EVaR, OCE and spectral risk are each at most ``finish(E transform(D))`` for every value of a dual
variable. A pilot of a tenth of the episodes chooses that value, and Gaffke's bound on the others
does the rest.

Proof: docs/methods.md, "EVaR, OCE and spectral risk".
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
#: One episode in this many is in the pilot.
_PILOT_ONE_IN = 10
#: The pilot's law puts this times ln(1/δ)/n on the top of the range, about as the bound will.
_WEIGHT_ON_THE_TOP = 1.5
# A forecast tries several pilots and leans high, since a second try at a width is dear.
_FORECAST_DRAWS = 8
_FORECAST_QUANTILE = 0.75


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
ChooseDual = Callable[[Pilot], Dual | None]


def suits(evidence: Evidence) -> bool:
    """Whether this bound is proved for such evidence, and worth using. It reads no total."""
    # Clipping needs a bound that rises with the range, which this is not proved to do.
    return evidence.n >= FEWEST and math.isfinite(evidence.b) and not evidence.is_clipped


def upper_bound(evidence: Evidence, choose: ChooseDual, error: float) -> float:
    """`with_pilot`, for a pilot that is drawn at random."""
    if not evidence.is_forecast:
        return with_pilot(evidence, pilot_rows(evidence), choose, error)
    bounds = [
        with_pilot(evidence, pilot_rows(evidence, draw), choose, error)
        for draw in range(_FORECAST_DRAWS)
    ]
    return float(np.quantile(bounds, _FORECAST_QUANTILE, method="lower"))


def pilot_rows(evidence: Evidence, draw: int = 0) -> Ints:
    """Which episodes are the pilot: a random choice, seeded by the sorted totals.

    Any fixed rows would hold fixed ranks of a sorted input, and so depend on the other episodes.
    """
    totals = evidence.ranked + 0.0  # so that −0.0 is hashed as 0.0
    digest = hashlib.shake_128(bytes([draw]))
    digest.update(totals.astype("<f8", copy=False).data)
    keys = np.frombuffer(digest.digest(8 * evidence.n), dtype="<u8")
    size = evidence.n // _PILOT_ONE_IN
    return np.argpartition(keys, size)[:size]


def with_pilot(evidence: Evidence, rows: Ints, choose: ChooseDual, error: float) -> float:
    """Bound a measure from above, when the episodes in these rows are the pilot.

    Returns
    -------
    float
        ``finish`` of Gaffke's bound on the mean of ``transform``, for the dual that the pilot
        chooses. It is infinite if the pilot cannot choose.
    """
    pilot = _pilot_of(evidence, rows, error)
    if math.isinf(pilot.lows[-1]):
        return math.inf
    dual = choose(pilot)
    if dual is None:
        return math.inf
    others = downward(np.delete(evidence.high, rows))
    from_others = _transformed_mean(dual, others, evidence.b, error)
    # This one is not needed for the proof. It stops a lucky choice of rows from helping.
    from_all = _transformed_mean(dual, evidence.highs, evidence.b, error)
    return dual.finish(max(from_others, from_all))


def _pilot_of(evidence: Evidence, rows: Ints, error: float) -> Pilot:
    on_the_top = min(-_WEIGHT_ON_THE_TOP * math.log(error) / evidence.n, 0.5)
    on_each = (1 - on_the_top) / len(rows)
    return Pilot(
        lows=with_end(downward(evidence.low[rows]), evidence.b, upper=True),
        highs=with_end(downward(evidence.high[rows]), evidence.b, upper=True),
        weights=np.append(on_the_top, np.full(len(rows), on_each)),
    )


def _transformed_mean(dual: Dual, values: Floats, end: float, error: float) -> float:
    """Gaffke's upper bound on the mean of ``dual.transform``."""
    transformed = dual.transform(with_end(values, end, upper=True))
    if not np.isfinite(transformed).all():
        return math.inf
    # They are sorted already, but for rounding. Raise any that is out of order.
    ordered = np.maximum.accumulate(transformed[::-1])[::-1]
    return gaffke.mean(ordered[1:], float(ordered[0]), error, upper=True)
