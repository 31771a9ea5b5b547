"""Running until an answer is clear, without spoiling the guarantee.

Every look has an error of its own, and the errors add up to 1 − confidence. A look's size is
either fixed in advance, or chosen from episodes that the look does not use.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from evaluators.bounds.evidence import Evidence
from evaluators.certificates import Request, Verdict, evidence_of, overall
from evaluators.forecast import episodes_for_verdict, episodes_for_width
from evaluators.measures import Measure
from evaluators.rollouts.runner import PILOT, Runner
from evaluators.target import Target

FIRST_LOOK = 250
_GROWTH = 1.3
_AIMED = 0.45  # of an audit's error, for the one look that the first look aims
_FIRST_TRY, _LATER_TRIES = 0.65, 0.35  # of the error, when running to a width
_PILOT_SHARE = 0.1


class Look(NamedTuple):
    """Episodes ``skip`` to ``episodes``, certified with this error."""

    episodes: int
    error: float
    skip: int = 0


def fixed_looks(most: int, error: float) -> list[Look]:
    """Sizes that grow by a fixed ratio up to ``most``, with the error shared evenly."""
    count = max(math.ceil(math.log(most / FIRST_LOOK, _GROWTH) - 0.5), 0)
    sizes = [*(round(FIRST_LOOK * _GROWTH**i) for i in range(count)), most]
    return [Look(size, error / len(sizes)) for size in sizes]


def until_verdict(runner: Runner, request: Request, most: int) -> Look:
    """Run until the limits are settled or ``most`` episodes are spent. Return the last look."""
    error = 1 - request.confidence
    aimed = error * _AIMED if most >= 3 * FIRST_LOOK else 0.0
    looks = fixed_looks(most, error - aimed)
    while True:
        look = looks.pop(0)
        runner.extend(look.episodes, planned=4 * look.episodes)
        sample = runner.sample(look.skip)
        evidence, errors = evidence_of(sample), request.errors(look.error)
        verdict = overall(
            request.certificate(m, evidence, errors[m], sample.rounding).verdict(limit)
            for m, limit in request.limits.items()
        )
        if verdict is not Verdict.INCONCLUSIVE or not looks:
            return look
        if aimed:
            needed = episodes_for_verdict(request, evidence, aimed) or most
            size = min(look.episodes + math.ceil(1.03 * needed), most)
            looks.append(Look(size, aimed, skip=look.episodes))
            looks.sort(key=lambda look: (look.episodes, look.error))
            aimed = 0.0


def until_width(runner: Runner, request: Request, width: float, most: int) -> Look:
    """Run until every interval is at most ``width`` wide. Return the last look."""
    error = 1 - request.confidence
    size = _piloted(runner, request, width, most)
    for attempt in range(1, most + 1):
        share = _LATER_TRIES / (attempt * (attempt - 1)) if attempt > 1 else _FIRST_TRY
        look = Look(size, error * share)
        runner.extend(size)
        sample = runner.sample()
        widest = max(request.certificates(sample, look.error), key=lambda c: c.width(request.side))
        if widest.width(request.side) <= width:
            break
        if size == most:
            warnings.warn(f"width={width} was not reached within max_episodes={most}", stacklevel=3)
            break
        parts = request.width_parts(widest, evidence_of(sample))
        if parts.truncation > max(width, parts.sampling + parts.unseen):
            raise ValueError(
                f"width={width} is out of reach: unfinished episodes alone add "
                f"{parts.truncation:.3g} to {widest.measure}; let episodes run longer"
            )
        size = min(math.ceil(size * (1.1 + 0.1 * attempt)), most)
    return look


def _piloted(runner: Runner, request: Request, width: float, most: int) -> int:
    """The first size to try, from a pilot that grows to about a tenth of it."""
    size, error = min(FIRST_LOOK, most), (1 - request.confidence) * _FIRST_TRY
    while True:
        runner.extend(size, PILOT, planned=100 * size)
        needed = episodes_for_width(request, evidence_of(runner.sample(stream=PILOT)), error, width)
        needed = min(needed or 4 * size, most)
        if size >= _PILOT_SHARE * needed / 1.5:
            return min(math.ceil(1.04 * needed), most)
        size = min(4 * size, math.ceil(_PILOT_SHARE * needed))


def refuse_hopeless(request: Request, target: Target, width: float | None = None) -> None:
    """Say, before any rollout, that a limit can never pass or a width never be reached."""
    if request.limits and request.method == "bootstrap":
        raise ValueError("method='bootstrap' is approximate, so an audit with it can never pass")
    for measure in request.limits or request.measures:
        if not can_bound(request, measure, target, request.side if width else "upper"):
            goal = f"width={width} can never be reached" if width else "its limit can never pass"
            raise ValueError(
                f"{measure} has no finite bound, so {goal}; declare cost_range or total_range, "
                "or a tail, or set a cap (--cost-range, --total-range, --sub-gaussian, --cap)"
            )
        if request.limits.get(measure, math.inf) < (
            least := measure.limit(*target.capped_range, False)
        ):
            warnings.warn(
                f"the limit on {measure} can never pass, since it is always at least {least:.6g}; "
                "remember that a cost is a negated reward",
                stacklevel=3,
            )


def can_bound(request: Request, measure: Measure, target: Target, side: str = "upper") -> bool:
    """Whether enough finished episodes would give a finite bound."""
    point = np.clip([0.0], *target.capped_range)
    ideal = Evidence(point, point, point, *target.capped_range, target.total_tail)
    size = min(math.ceil(5 / measure.share**2) + 100, 10**6)
    return math.isfinite(request.certificate(measure, ideal.resized(size), 0.05).width(side))
