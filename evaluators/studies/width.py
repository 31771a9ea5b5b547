"""Running until the intervals are narrow enough.

A separate pilot chooses the size of each try, so no size depends on the episodes that it certifies.
The constants here move only the cost of a run, never its guarantee.
"""

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from evaluators.bounds.evidence import Evidence
from evaluators.collect.runner import Runner
from evaluators.data.sample import CostSample
from evaluators.inference import spending
from evaluators.inference.forecast import episodes_for_width, forecast_log_error
from evaluators.inference.panel import Panel
from evaluators.inference.request import Request, evidence_of
from evaluators.inference.spending import FIRST_LOOK, Look
from evaluators.seeding.seeds import Stream


class _Allowance(NamedTuple):
    """How far above the forecast a try aims, in the logarithm of its size."""

    standard_errors: float
    extra: float

    def factor(self, doubt: float) -> float:
        return math.exp(self.standard_errors * doubt + self.extra)


# A second try gets far less of the error, so the first aims high, and later ones higher still.
_FIRST_TRY = _Allowance(standard_errors=1.15, extra=0.02)
_LATER_TRY = _Allowance(standard_errors=1.8, extra=0.05)
_LEAST_GROWTH_OF_A_TRY = 1.35

_LEAST_GROWTH_OF_THE_PILOT = 1.25
_MOST_GROWTH_OF_THE_PILOT = 4
_LEAST_DOUBT = 0.02  # a small pilot may seem certain only because it has met nothing rare
_RUN_PER_PILOT = 100  # what the runner is told to expect, so that it starts workers in time
_GUESS_PER_PILOT = 10  # the size to assume, when a pilot forecasts that none would do


class _Forecast(NamedTuple):
    """The ``episodes`` that one signal needs, and the standard error of their logarithm."""

    request: Request
    pilot: Evidence
    episodes: int
    doubt: float = 0.0


def until_width(runner: Runner, panel: Panel, width: float, most: int) -> Look:
    """Run until every interval that was asked for is at most ``width`` wide."""
    for look in _tries(runner, panel, width, most):
        runner.extend(look.episodes)
        samples = runner.samples()
        # A list, so that every signal gets the chance to refuse a width that it cannot reach.
        reached = [
            _is_narrow(request, samples[name], look.error, width)
            for name, request in panel.asked.items()
        ]
        if all(reached):
            return look
    warnings.warn(f"width={width} was not reached within max_episodes={most}", stacklevel=5)
    return look


def _is_narrow(request: Request, sample: CostSample, error: float, width: float) -> bool:
    """Whether the width is reached. It raises if more episodes would not help."""
    certificates = request.certificates(sample, error)
    widest = max(certificates, key=lambda certificate: certificate.width(request.side))
    if widest.width(request.side) <= width:
        return True
    parts = request.width_parts(widest, evidence_of(sample))
    if parts.truncation > max(width, parts.sampling + parts.unseen):
        raise ValueError(
            f"width={width} is out of reach: unfinished episodes alone add "
            f"{parts.truncation:.3g} to {widest.measure}; let episodes run longer, or set "
            "horizon='episode' if the env ends them itself"
        )
    return False


def _tries(runner: Runner, panel: Panel, width: float, most: int) -> Iterator[Look]:
    """Looks of growing sizes up to ``most``, which depend on the pilot alone."""
    errors = spending.over_tries(1 - panel.confidence)
    error = next(errors)
    forecast = _piloted(runner, panel, error, width, most)
    size = min(math.ceil(forecast.episodes * _FIRST_TRY.factor(forecast.doubt)), most)
    yield Look(size, error)
    while size < most:
        error = next(errors)
        needed = episodes_for_width(forecast.request, forecast.pilot, error, width) or 0
        aim = max(needed * _LATER_TRY.factor(forecast.doubt), _LEAST_GROWTH_OF_A_TRY * size)
        size = min(math.ceil(aim), most)
        yield Look(size, error)


def _piloted(runner: Runner, panel: Panel, error: float, width: float, most: int) -> _Forecast:
    """Grow the pilot while that pays, and return the forecast for the neediest signal.

    A pilot of m episodes costs m, and leaves a doubt of c/√m, which costs that share of the n
    episodes forecast. The sum is least at about m = (cn)^(2/3).
    """
    size = min(FIRST_LOOK, most)
    while True:
        runner.extend(size, Stream.PILOT, planned=_RUN_PER_PILOT * size)
        samples = runner.samples(stream=Stream.PILOT)
        forecasts = []
        for name, request in panel.asked.items():
            pilot = evidence_of(samples[name])
            needed = episodes_for_width(request, pilot, error, width) or _GUESS_PER_PILOT * size
            forecasts.append(_Forecast(request, pilot, min(needed, most)))
        neediest = max(forecasts, key=lambda forecast: forecast.episodes)

        needed = neediest.episodes
        doubt = forecast_log_error(neediest.request, neediest.pilot, error, needed)
        best_size = needed * (max(doubt, _LEAST_DOUBT) * math.sqrt(size / needed)) ** (2 / 3)
        if best_size < _LEAST_GROWTH_OF_THE_PILOT * size or needed == most:
            # The width of the certified episodes varies too, which adds to the pilot's doubt.
            return neediest._replace(doubt=doubt * math.sqrt(1 + min(size / needed, 1)))
        size = min(_MOST_GROWTH_OF_THE_PILOT * size, math.ceil(best_size))
