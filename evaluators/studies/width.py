"""Running until the intervals are narrow enough. A separate pilot chooses the size of each try."""

import math
import warnings
from collections.abc import Iterator

from evaluators.bounds.evidence import Evidence
from evaluators.collect.runner import Runner
from evaluators.data.sample import CostSample
from evaluators.inference import spending
from evaluators.inference.forecast import doubt_of_width, episodes_for_width
from evaluators.inference.panel import Panel
from evaluators.inference.request import Request, evidence_of
from evaluators.inference.spending import FIRST_LOOK, Look
from evaluators.seeding.seeds import Stream


def until_width(runner: Runner, panel: Panel, width: float, most: int) -> Look:
    """Run until every interval that was asked for is at most ``width`` wide."""
    for look in _tries(runner, panel, width, most):
        runner.extend(look.episodes)
        samples = runner.samples()
        reached = [
            _is_narrow(request, samples[name], look.error, width)
            for name, request in panel.asked.items()
        ]
        if all(reached):
            return look
    warnings.warn(f"width={width} was not reached within max_episodes={most}", stacklevel=5)
    return look


def _is_narrow(request: Request, sample: CostSample, error: float, width: float) -> bool:
    widest = max(request.certificates(sample, error), key=lambda c: c.width(request.side))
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
    """Looks whose sizes depend on the pilot alone. A second try is dear, so the first aims high."""
    errors = spending.over_tries(1 - panel.confidence)
    error = next(errors)
    request, pilot, needed, doubt = _piloted(runner, panel, error, width, most)
    size = min(math.ceil(needed * math.exp(1.15 * doubt + 0.02)), most)
    yield Look(size, error)
    while size < most:
        error = next(errors)
        needed = episodes_for_width(request, pilot, error, width) or 0
        size = min(math.ceil(max(needed * math.exp(1.8 * doubt + 0.05), 1.35 * size)), most)
        yield Look(size, error)


def _piloted(
    runner: Runner, panel: Panel, error: float, width: float, most: int
) -> tuple[Request, Evidence, int, float]:
    """The neediest signal, its pilot, the episodes forecast, and the error of their logarithm.

    The pilot grows until its share of the forecast is about that error, where the sum of its own
    cost and that of the margin is least.
    """
    size = min(FIRST_LOOK, most)
    while True:
        runner.extend(size, Stream.PILOT, planned=100 * size)
        samples, forecasts = runner.samples(stream=Stream.PILOT), []
        for name, request in panel.asked.items():
            pilot = evidence_of(samples[name])
            needed = min(episodes_for_width(request, pilot, error, width) or 10 * size, most)
            forecasts.append((needed, request, pilot))
        needed, request, pilot = max(forecasts, key=lambda forecast: forecast[0])
        doubt = doubt_of_width(request, pilot, error, needed)
        best = needed * (max(doubt, 0.02) * math.sqrt(size / needed)) ** (2 / 3)
        if best < 1.25 * size or needed == most:
            return request, pilot, needed, doubt * math.sqrt(1 + min(size / needed, 1))
        size = min(4 * size, math.ceil(best))
