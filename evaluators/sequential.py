"""Running until an answer is clear, without spoiling the guarantee.

Every look has an error of its own, and the errors add up to 1 − confidence. A look's size is
either fixed in advance, or chosen from episodes that the look does not use.
"""

import math
import warnings
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from evaluators.bounds.evidence import Evidence
from evaluators.certificates import Request, Verdict, evidence_of, overall
from evaluators.forecast import doubt_of_width, episodes_for_verdict, episodes_for_width
from evaluators.measures import Measure
from evaluators.rollouts.runner import PILOT, Runner
from evaluators.target import Target

FIRST_LOOK = 250
_EARLY_LOOKS = (FIRST_LOOK, 500, 1000)
_GROWTH = 1.35
_FULL_WEIGHT = 2500  # smaller looks get less of the error, since a late stop costs little there
_AIMED = 0.35  # of an audit's error, for the one look that the first look aims
_FIRST_TRY, _SECOND_TRY = 0.85, 0.12  # of the error, when running to a width


class Look(NamedTuple):
    """Episodes ``skip`` to ``episodes``, certified with this error."""

    episodes: int
    error: float
    skip: int = 0


def fixed_looks(most: int, error: float) -> list[Look]:
    """Growing sizes up to ``most``, which share the error."""
    sizes = list(_EARLY_LOOKS)
    while sizes[-1] < most:
        sizes.append(round(sizes[-1] * _GROWTH))
    sizes = [*(size for size in sizes if size * 1.15 < most), most]
    weights = [min(size, _FULL_WEIGHT) for size in sizes]
    return [
        Look(n, error * weight / sum(weights)) for n, weight in zip(sizes, weights, strict=True)
    ]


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
            request.certificate(m, evidence, errors[m]).verdict(limit)
            for m, limit in request.limits.items()
        )
        if verdict is not Verdict.INCONCLUSIVE or not looks:
            return look
        if aimed:
            needed = episodes_for_verdict(request, evidence, aimed) or most
            size = min(look.episodes + math.ceil(1.1 * needed), most)
            looks.append(Look(size, aimed, skip=look.episodes))
            looks.sort(key=lambda look: (look.episodes, -look.skip))
            aimed = 0.0


def until_width(runner: Runner, request: Request, width: float, most: int) -> Look:
    """Run until every interval is at most ``width`` wide. Return the last look."""
    for look in _tries(runner, request, width, most):
        runner.extend(look.episodes)
        sample = runner.sample()
        widest = max(request.certificates(sample, look.error), key=lambda c: c.width(request.side))
        if widest.width(request.side) <= width:
            return look
        parts = request.width_parts(widest, evidence_of(sample))
        if parts.truncation > max(width, parts.sampling + parts.unseen):
            raise ValueError(
                f"width={width} is out of reach: unfinished episodes alone add "
                f"{parts.truncation:.3g} to {widest.measure}; let episodes run longer, or set "
                "horizon='episode' if the env ends them itself"
            )
    warnings.warn(f"width={width} was not reached within max_episodes={most}", stacklevel=3)
    return look


def _tries(runner: Runner, request: Request, width: float, most: int) -> Iterator[Look]:
    """Looks whose sizes depend on the pilot alone. A second try is dear, so the first aims high."""
    error = 1 - request.confidence
    pilot, needed, doubt = _piloted(runner, request, width, most)
    size = min(math.ceil(needed * math.exp(1.15 * doubt + 0.02)), most)
    yield Look(size, error * _FIRST_TRY)
    for j in count():
        if size == most:
            return
        share = _SECOND_TRY if j == 0 else (1 - _FIRST_TRY - _SECOND_TRY) / (j * (j + 1))
        needed = episodes_for_width(request, pilot, error * share, width) or 0
        size = min(math.ceil(max(needed * math.exp(1.8 * doubt + 0.05), 1.35 * size)), most)
        yield Look(size, error * share)


def _piloted(
    runner: Runner, request: Request, width: float, most: int
) -> tuple[Evidence, int, float]:
    """A pilot, the episodes that it forecasts, and the standard error of their logarithm.

    The pilot grows until its share of the forecast is about that error, where the sum of its own
    cost and that of the margin is least.
    """
    size, error = min(FIRST_LOOK, most), (1 - request.confidence) * _FIRST_TRY
    while True:
        runner.extend(size, PILOT, planned=100 * size)
        pilot = evidence_of(runner.sample(stream=PILOT))
        needed = min(episodes_for_width(request, pilot, error, width) or 10 * size, most)
        doubt = doubt_of_width(request, pilot, error, needed)
        best = needed * (max(doubt, 0.02) * math.sqrt(size / needed)) ** (2 / 3)
        if best < 1.25 * size or needed == most:
            return pilot, needed, doubt * math.sqrt(1 + min(size / needed, 1))
        size = min(4 * size, math.ceil(best))


def refuse_hopeless(request: Request, target: Target, width: float | None = None) -> None:
    """Say, before any rollout, that a limit can never pass or a width never be reached."""
    if request.limits and request.method == "bootstrap":
        raise ValueError("method='bootstrap' is approximate, so an audit with it can never pass")
    for measure in request.limits or request.measures:
        if not can_bound(request, measure, target, request.side if width else "upper"):
            goal = f"width={width} can never be reached" if width else "its limit can never pass"
            raise ValueError(
                f"{measure} has no finite bound, so {goal}; declare total_range, cost_range "
                "(with a horizon, if gamma is 1) or a tail, or set a cap (--total-range, "
                "--cost-range, --sub-gaussian, --cap)"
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
