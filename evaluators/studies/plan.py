"""How many transitions an accuracy will take, before any is spent."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from evaluators import papers
from evaluators.bounds.evidence import Evidence
from evaluators.bounds.search import last_safe
from evaluators.collect.stopping import fading_steps
from evaluators.data.ranges import WHOLE_LINE
from evaluators.data.sample import CostSample
from evaluators.data.target import describe
from evaluators.inference.forecast import episodes_for
from evaluators.inference.request import Request
from evaluators.measures import CVaR, Lipschitz, Mean, Measure, Std, VaR, Variance
from evaluators.measures.base import MonotoneMeasure
from evaluators.render import text
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from evaluators.studies.report import Report
from mcp_gym import checks as check
from mcp_gym.aliases import Range

_MOST_EPISODES = 1e30
_TRUNCATION_SHARE = 0.03  # about what the evaluator leaves to truncation


class Budget(NamedTuple):
    """What one approach needs."""

    horizon: int
    episodes: int
    transitions: int


@dataclass(frozen=True, repr=False)
class Plan:
    """The cost of an interval of half-width ``accuracy``.

    Attributes
    ----------
    default
        By this library's bounds, forecast from a pilot or for the hardest two-point law. None if no
        number of episodes will do.
    paper
        By the first paper's corrected recipe, at its best horizon. None if it has no such recipe.
    lower_bounds
        The transitions that any method needs on the first paper's hard processes, by theorem.
    """

    measure: Measure
    target: str
    accuracy: float
    confidence: float
    piloted: bool
    default: Budget | None
    paper: Budget | None
    lower_bounds: dict[str, int]

    def to_json(self, path: StrPath | None = None) -> str:
        budgets = {
            name: b and b._asdict() for name in ("default", "paper") for b in [getattr(self, name)]
        }
        data = {**vars(self), "measure": self.measure.key, **budgets}
        return write_text(
            path, record.strict_json({"format_version": record.OUTPUT_VERSION, **data})
        )

    def __repr__(self) -> str:
        ours = "default, from the pilot" if self.piloted else "default, worst case"
        budgets = {ours: self.default, "the first paper's recipe": self.paper}
        rows = [[name, *(map(_count, b) if b else ["none"] * 3)] for name, b in budgets.items()]
        rows += [
            [f"lower bound, {name}", "", "", _count(n)] for name, n in self.lower_bounds.items()
        ]
        return text.page(
            f"Cost: {self.target}.\nTo certify {self.measure} to within +/-{self.accuracy:g} "
            f"at {100 * self.confidence:g}% confidence:",
            text.table(["approach", "horizon", "episodes", "transitions"], rows),
            ""
            if self.default
            else "No number of episodes will surely do: "
            "the cost lacks a range, or its law may jump here.",
            "The lower bounds are for unbounded costs, so a bounded process can need fewer."
            * bool(self.lower_bounds),
        )


def _count(value: int) -> str:
    return f"{value:,}" if value < 1e13 else f"{value:.2e}"


def plan(
    measure: Measure | str,
    *,
    accuracy: float,
    gamma: float | None = None,
    cost_range: Range | None = None,
    confidence: float = 0.95,
    pilot: Report | CostSample | None = None,
) -> Plan:
    """Forecast the horizon, episodes and transitions that an accuracy needs.

    Parameters
    ----------
    accuracy
        Half the width of the two-sided interval.
    gamma, cost_range
        The discount of an infinite horizon (0.99 by default), and the range of one step's cost.
    pilot
        A small evaluation of the same policy. It supplies the target, which may be episodic.
        Without one, the forecast is for the worst case.

    Examples
    --------
    >>> found = plan("cvar:0.95", accuracy=0.5, gamma=0.9, cost_range=(0, 1))
    >>> found.default.transitions < found.paper.transitions
    True
    """
    request = Request.of(measure, confidence, "both", "auto")
    (only,), accuracy = request.measures, check.number("accuracy", accuracy, "[1e-100, inf)")
    sample = pilot.sample if isinstance(pilot, Report) else pilot
    if not isinstance(sample, CostSample | None):
        raise TypeError(f"pilot must be a Report or a CostSample, got {pilot!r}")
    if sample is not None and sample.weights is not None:
        raise ValueError(
            "the pilot's episodes are another policy's, and a plan would read them without their "
            "weights; pilot the policy itself"
        )
    gamma = _discount(gamma, pilot)
    totals = sample.total_range if sample else WHOLE_LINE
    if cost_range is not None and gamma is not None:
        low, high = check.interval("cost_range", cost_range)
        totals = low / (1 - gamma), high / (1 - gamma)
    bounded = 0 < totals[1] - totals[0] < math.inf
    if sample is None and not bounded:
        raise ValueError(f"with no pilot, cost_range must be finite and wide, got {cost_range}")
    paper, lower_bounds = None, {}
    if gamma is not None:
        bound = max(map(abs, totals)) * (1 - gamma)
        paper = _by_paper(only, accuracy, gamma, bound, request.confidence) if bounded else None
        lower_bounds = _lower_bounds(only, accuracy, gamma, request.confidence)
    default = _by_default(request, accuracy, gamma if bounded else None, totals, sample)
    target = sample.target if sample else describe("cost", gamma or 0.0, None)
    return Plan(
        only, target, accuracy, request.confidence, bool(sample), default, paper, lower_bounds
    )


def _discount(gamma: float | None, pilot: Report | CostSample | None) -> float | None:
    """The discount of an infinite horizon, or None if the pilot's target is not of that kind."""
    settings = pilot.run.get("settings") if isinstance(pilot, Report) else None
    if settings:
        if gamma not in (None, settings["gamma"]):
            raise ValueError(
                f"gamma is {gamma}, but the pilot has {settings['gamma']}; leave it out"
            )
        gamma = settings["gamma"] if settings["horizon"] is None else None
    elif pilot is None and gamma is None:
        gamma = 0.99
    return None if gamma is None else check.number("gamma", gamma, "[0, 1)")


def _by_default(
    request: Request, accuracy: float, gamma: float | None, totals: Range, pilot: CostSample | None
) -> Budget | None:
    ((measure, error),) = request.errors(1 - request.confidence).items()

    def width(evidence: Evidence) -> float:
        return request.certificate(measure, evidence, error).width()

    if pilot is None:
        shape = _hardest(width, measure.share, totals)
    else:
        request.certificates(pilot, error)  # refuses a pilot that was cut short for another measure
        known = pilot if math.isfinite(np.ptp(pilot.total_range)) else pilot.within(totals)
        shape = Evidence(known.totals, known.totals, known.totals, *known.total_range, known.tail)
    goal = 2 * accuracy * (1 - _TRUNCATION_SHARE)
    episodes = episodes_for(lambda n: width(shape.resized(n)) / goal)
    if episodes is None:
        return None
    if gamma is None:
        assert pilot is not None
        return Budget(
            int(pilot.lengths.max()), episodes, math.ceil(episodes * pilot.lengths.mean())
        )
    sd = 0.0 if pilot is None else float(shape.totals.std())
    horizon = fading_steps(gamma, totals[1] - totals[0], shape.b - shape.a, episodes, sd)
    steps = float(horizon)
    if pilot is not None and pilot.lengths.any():
        ended = pilot.low == pilot.high
        steps = float(np.where(ended, np.minimum(pilot.lengths, horizon), horizon).mean())
    return Budget(horizon, episodes, math.ceil(episodes * steps))


def _hardest(width: Callable[[Evidence], float], share: float, totals: Range) -> Evidence:
    """The law on the two ends of the range that has the widest interval."""
    size = min(math.ceil(400 / share), 10**6)
    chances = np.concatenate([share * np.linspace(0.1, 1, 10), [0.01, 0.03, 0.97, 0.99]])
    laws = (
        np.where(np.arange(size) < round(size * chance), totals[1], totals[0]) for chance in chances
    )
    return max((Evidence(law, law, law, *totals) for law in laws), key=width)


def _by_paper(
    measure: Measure, accuracy: float, gamma: float, bound: float, confidence: float
) -> Budget | None:
    def radius(steps: int, episodes: float) -> float:
        scheme = papers.Truncation(bound, gamma, steps, math.ceil(episodes))
        if isinstance(measure, CVaR):
            return scheme.cvar_radius(measure.level, confidence)
        if isinstance(measure, Variance):
            return measure.from_variance(scheme.variance_radius(confidence))
        if isinstance(measure, Lipschitz):  # it need not move with a shift
            return measure.constant * scheme.lipschitz_radius(1, confidence)
        constant = (
            measure.lipschitz(2 * scheme.reach) if isinstance(measure, MonotoneMeasure) else None
        )
        return scheme.lipschitz_radius(constant or math.inf, confidence)

    def budget(steps: int) -> Budget | None:
        if radius(steps, _MOST_EPISODES) > accuracy:
            return None
        log_n = last_safe(
            lambda x: radius(steps, math.exp(x)) - accuracy, math.log(_MOST_EPISODES), 0.0
        )
        episodes = math.ceil(math.exp(log_n))
        return Budget(steps, episodes, steps * episodes)

    # Horizons that leave out between a half and 10⁻⁴⁰ of the largest total.
    fades = np.geomspace(0.7, 92, 400) / -math.log(gamma) if gamma else np.ones(1)
    budgets = [found for steps in np.unique(np.ceil(fades)) if (found := budget(int(steps)))]
    return min(budgets, key=lambda found: found.transitions, default=None)


def _lower_bounds(
    measure: Measure, accuracy: float, gamma: float, confidence: float
) -> dict[str, int]:
    error, needed = 1 - confidence, {}
    if isinstance(measure, VaR | CVaR) and gamma:
        needed["Theorem 3.1"] = -math.log(2 * error) / papers.rare_state_rate(measure.level, gamma)
    if isinstance(measure, VaR | CVaR | Mean):
        needed["Theorem 3.4 (sd 1)"] = float(ndtri(confidence)) ** 2 * (1 + gamma) / (1 - gamma)
    elif isinstance(measure, Variance) and not isinstance(measure, Std):
        needed["Theorem 3.4 (sd 1)"] = (1 - 2 * error) ** 2 / 6
    return {name: math.ceil(n / accuracy**2) for name, n in needed.items() if error < 0.5}
