"""The transitions that an accuracy needs: by our bounds, by the first paper's, and at the least."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from evaluators import papers
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.search import last_safe
from evaluators.collect.stopping import fading_steps
from evaluators.data.sample import CostSample
from evaluators.inference.forecast import episodes_for
from evaluators.inference.request import Request
from evaluators.measures import CVaR, Lipschitz, Mean, Measure, Std, VaR, Variance
from evaluators.measures.base import MonotoneMeasure
from mcp_gym.aliases import Range

_MOST_EPISODES = 1e30
_TRUNCATION_SHARE = 0.03  # about what the evaluator leaves to truncation

# The two-point laws that are tried for the worst case: their size, and their chances of the top.
_POINTS_IN_THE_TAIL = 400
_MOST_POINTS = 10**6
_SHARES_OF_THE_TAIL = np.linspace(0.1, 1, 10)
_EXTREME_CHANCES = (0.01, 0.03, 0.97, 0.99)

# The horizons T that are tried, as −ln γᵀ. They leave out from ½ to 10⁻⁴⁰ of the largest total.
_FADES = np.geomspace(0.7, 92, 400)


class Budget(NamedTuple):
    """What one approach needs."""

    horizon: int
    episodes: int
    transitions: int


def by_default(
    request: Request, accuracy: float, gamma: float | None, totals: Range, pilot: CostSample | None
) -> Budget | None:
    """By this library's bounds, for a law like the pilot's, or with none for the hardest one.

    ``gamma`` is None if episodes are not cut where the discount has made the rest negligible.
    """
    ((measure, error),) = request.errors(1 - request.confidence).items()

    def width(evidence: Evidence) -> float:
        return request.certificate(measure, evidence, error).width()

    if pilot is None:
        shape = _hardest(width, measure.share, totals)
    else:
        request.certificates(pilot, error)  # refuses a pilot that was cut short for another measure
        shape = _as_if_finished(pilot, totals)
    goal = 2 * accuracy * (1 - _TRUNCATION_SHARE)
    episodes = episodes_for(lambda n: width(shape.resized(n)) / goal)
    if episodes is None:
        return None

    if gamma is None:
        assert pilot is not None
        horizon = int(pilot.lengths.max())
        mean_length = float(pilot.lengths.mean())
    else:
        sd = 0.0 if pilot is None else float(shape.totals.std())
        horizon = fading_steps(gamma, totals[1] - totals[0], shape.b - shape.a, episodes, sd)
        mean_length = _mean_length(pilot, horizon)
    return Budget(horizon, episodes, math.ceil(episodes * mean_length))


def _as_if_finished(pilot: CostSample, totals: Range) -> Evidence:
    """The pilot's totals with no truncation, in its own range, or in ``totals`` if it has none."""
    if not math.isfinite(np.ptp(pilot.total_range)):
        pilot = pilot.within(totals)
    return Evidence(pilot.totals, pilot.totals, pilot.totals, *pilot.total_range, pilot.tail)


def _mean_length(pilot: CostSample | None, horizon: int) -> float:
    """The steps of an episode that is cut at ``horizon``. The pilot may show some to end sooner."""
    if pilot is None or not pilot.lengths.any():
        return float(horizon)
    ended = pilot.low == pilot.high
    return float(np.where(ended, np.minimum(pilot.lengths, horizon), horizon).mean())


def _hardest(width: Callable[[Evidence], float], share: float, totals: Range) -> Evidence:
    """The law on the two ends of the range that has the widest interval."""
    least, most = totals
    size = min(math.ceil(_POINTS_IN_THE_TAIL / share), _MOST_POINTS)

    def two_points(chance_of_top: float) -> Evidence:
        values = np.where(np.arange(size) < round(size * chance_of_top), most, least)
        return Evidence(values, values, values, least, most)

    chances = [*(share * _SHARES_OF_THE_TAIL), *_EXTREME_CHANCES]
    return max(map(two_points, chances), key=width)


def by_paper(
    measure: Measure, accuracy: float, gamma: float, cost_bound: float, confidence: float
) -> Budget | None:
    """By the first paper's recipe at its best horizon, if no step costs over ``cost_bound``."""

    def radius(steps: int, episodes: float) -> float:
        scheme = papers.Truncation(cost_bound, gamma, steps, math.ceil(episodes))
        return _radius(measure, scheme, confidence)

    def budget(steps: int) -> Budget | None:
        if radius(steps, _MOST_EPISODES) > accuracy:
            return None
        log_episodes = last_safe(
            lambda x: radius(steps, math.exp(x)) - accuracy, math.log(_MOST_EPISODES), 0.0
        )
        episodes = math.ceil(math.exp(log_episodes))
        return Budget(steps, episodes, steps * episodes)

    horizons = np.unique(np.ceil(_FADES / -math.log(gamma))) if gamma else [1]
    tried = [budget(int(steps)) for steps in horizons]
    return min(filter(None, tried), key=lambda found: found.transitions, default=None)


def _radius(measure: Measure, scheme: papers.Truncation, confidence: float) -> float:
    """The paper's half-width for a measure, or infinity if it has none."""
    if isinstance(measure, CVaR):
        return scheme.cvar_radius(measure.level, confidence)
    if isinstance(measure, Variance):
        return measure.from_variance(scheme.variance_radius(confidence))
    if isinstance(measure, Lipschitz):  # it need not move with a shift
        return measure.constant * scheme.lipschitz_radius(1, confidence)
    constant = None
    if isinstance(measure, MonotoneMeasure):
        constant = measure.lipschitz(2 * scheme.reach)
    return scheme.lipschitz_radius(constant or math.inf, confidence)


def lower_bounds(
    measure: Measure, accuracy: float, gamma: float, confidence: float
) -> dict[str, int]:
    """The transitions that any method needs, by theorem. `docs/papers.md` states each."""
    error = 1 - confidence
    if error >= 0.5:  # a coin toss does as well
        return {}
    at_accuracy_one = {}
    if isinstance(measure, VaR | CVaR) and gamma:
        rate = papers.rare_state_rate(measure.level, gamma)
        at_accuracy_one["Theorem 3.1"] = -math.log(2 * error) / rate
    if isinstance(measure, VaR | CVaR | Mean):
        z = float(ndtri(confidence))
        at_accuracy_one["Theorem 3.4 (sd 1)"] = z**2 * (1 + gamma) / (1 - gamma)
    elif isinstance(measure, Variance) and not isinstance(measure, Std):
        at_accuracy_one["Theorem 3.4 (sd 1)"] = (1 - 2 * error) ** 2 / 6
    return {name: math.ceil(n / accuracy**2) for name, n in at_accuracy_one.items()}
