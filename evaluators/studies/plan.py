"""How many transitions an accuracy will take, before any is spent."""

import math
from dataclasses import dataclass

from evaluators.collect.settings import OUR_GAMMA
from evaluators.data.ranges import WHOLE_LINE
from evaluators.data.sample import CostSample
from evaluators.data.target import describe
from evaluators.inference.request import Request
from evaluators.measures import Measure
from evaluators.render import text
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from evaluators.studies import budgets
from evaluators.studies.budgets import Budget
from evaluators.studies.report import Report
from mcp_gym import checks as check
from mcp_gym.aliases import Range

_LONGEST_IN_FULL = 1e13  # larger counts are printed with an exponent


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
        """The plan as strict JSON. With ``path``, also write it there."""
        data = {"format_version": record.OUTPUT_VERSION, **vars(self)}
        data["measure"] = self.measure.key
        data["default"] = self.default and self.default._asdict()
        data["paper"] = self.paper and self.paper._asdict()
        return write_text(path, record.strict_json(data))

    def __repr__(self) -> str:
        ours = "default, from the pilot" if self.piloted else "default, worst case"
        rows = [_row(ours, self.default), _row("the first paper's recipe", self.paper)]
        for theorem, transitions in self.lower_bounds.items():
            rows.append([f"lower bound, {theorem}", "", "", _count(transitions)])
        remarks = []
        if self.default is None:
            remarks.append(
                "No number of episodes will surely do: the cost lacks a range, or its law may jump "
                "here."
            )
        if self.lower_bounds:
            remarks.append(
                "The lower bounds are for unbounded costs, so a bounded process can need fewer."
            )
        return text.page(
            f"Cost: {self.target}.\nTo certify {self.measure} to within +/-{self.accuracy:g} "
            f"at {100 * self.confidence:g}% confidence:",
            text.table(["approach", "horizon", "episodes", "transitions"], rows),
            *remarks,
        )


def _row(approach: str, budget: Budget | None) -> list[str]:
    if budget is None:
        return [approach, "none", "none", "none"]
    return [approach, *map(_count, budget)]


def _count(value: int) -> str:
    return f"{value:,}" if value < _LONGEST_IN_FULL else f"{value:.2e}"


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
    (measure,) = request.measures
    accuracy = check.number("accuracy", accuracy, "[1e-100, inf)")
    sample = None if pilot is None else _sample_of(pilot)
    gamma = _discount(gamma, pilot)

    totals = WHOLE_LINE if sample is None else sample.total_range
    if cost_range is not None and gamma is not None:
        low, high = check.interval("cost_range", cost_range)
        totals = low / (1 - gamma), high / (1 - gamma)
    is_bounded = 0 < totals[1] - totals[0] < math.inf
    if sample is None and not is_bounded:
        raise ValueError(f"with no pilot, cost_range must be finite and wide, got {cost_range}")

    # The paper's results are for an infinite, discounted horizon.
    paper = None
    lower_bounds = {}
    if gamma is not None:
        lower_bounds = budgets.lower_bounds(measure, accuracy, gamma, request.confidence)
        if is_bounded:
            cost_bound = max(map(abs, totals)) * (1 - gamma)
            paper = budgets.by_paper(measure, accuracy, gamma, cost_bound, request.confidence)

    return Plan(
        measure=measure,
        target=describe("cost", gamma or 0.0, None) if sample is None else sample.target,
        accuracy=accuracy,
        confidence=request.confidence,
        piloted=sample is not None,
        default=budgets.by_default(
            request, accuracy, gamma if is_bounded else None, totals, sample
        ),
        paper=paper,
        lower_bounds=lower_bounds,
    )


def _sample_of(pilot: Report | CostSample) -> CostSample:
    sample = pilot.sample if isinstance(pilot, Report) else pilot
    if not isinstance(sample, CostSample):
        raise TypeError(f"pilot must be a Report or a CostSample, got {pilot!r}")
    if sample.weights is not None:
        raise ValueError(
            "the pilot's episodes are another policy's, and a plan would read them without their "
            "weights; pilot the policy itself"
        )
    return sample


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
        gamma = OUR_GAMMA
    return None if gamma is None else check.number("gamma", gamma, "[0, 1)")
