"""`ExactLaw`: brackets that hold the true value of any measure with certainty."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from evaluators.collect.problem import Problem
from evaluators.inference.request import as_measure
from evaluators.measures import Lipschitz, Mean, Measure, Variance
from evaluators.measures.base import MonotoneMeasure
from evaluators.measures.law import Law
from evaluators.policies.base import Policy
from evaluators.policies.table import tabulated
from evaluators.render import text, wording
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from mcp_gym.aliases import Range
from mcp_gym.processes import DecisionProcess

_UNDERFLOW = 1e-290  # more than all the mass that can vanish below the least float


class Bracket(NamedTuple):
    """Two numbers with the true value between them."""

    low: float
    high: float

    @property
    def estimate(self) -> float:
        return (self.low + self.high) / 2


@dataclass(frozen=True, eq=False, repr=False)
class ExactLaw:
    """The law of the discounted cost, bracketed. Index it by any measure to get a `Bracket`.

    Attributes
    ----------
    lower, upper
        Laws, with ``values`` and ``weights``, that lie below and above the true one.
    gap
        The distance between them.
    """

    lower: Law
    upper: Law
    gap: float
    target: str
    measures: tuple[Measure, ...]
    _middle: Law
    _mean: Range
    _variance: Range

    @classmethod
    def of(
        cls,
        problem: Problem,
        policy: Policy,
        measures: tuple[Measure, ...],
        tolerance: float | None,
        memory: float,
    ) -> "ExactLaw":
        from mcp_gym import exact, moments  # both are slow to import

        process = problem.process
        if not isinstance(process, DecisionProcess):
            reason = problem.no_model if process is None else "its costs are not finite in number"
            raise ValueError(
                f"an exact law needs a tabular model of {problem.profile.name}, but {reason}"
            )
        table = tabulated(policy, process.n_states, process.n_actions)
        if table is None:
            raise ValueError(
                "an exact law needs a policy that depends on the state alone; pass a table of "
                "actions or of probabilities"
            )
        chain, target = problem.chain(table)
        values, weights, (down, up), error = exact.solve(chain, target.remainder, tolerance, memory)
        cap = math.inf if target.cap is None else target.cap
        least, most = (min(end, cap) for end in target.remainder.total_range)
        # Scale the chance of exceeding each value by its error, and keep the total mass at 1.
        raised = np.minimum(np.cumsum(weights) * (1 + error), 1.0)
        raised = np.where(raised < 1, weights * (1 + error), np.diff(raised, prepend=0.0))
        upper = np.append(most, values + up), np.append(_UNDERFLOW, raised)
        lower = np.append(values + down, least), np.append(weights * (1 - error), error)
        laws = [Law.of_ranked(np.clip(v, least, most), w) for v, w in (lower, upper)]
        middle = Law.of_ranked(np.minimum(values + (down + up) / 2, cap), weights)
        solved = (-math.inf, math.inf), (0.0, math.inf)
        if target.cap is None:
            solved = moments.mean_and_variance(chain, problem.settings.gamma, problem.steps_ahead)
        words = target.words + (f", capped at {cap:g}" if target.cap is not None else "")
        if policy.facts["kind"] == "function" or problem.settings.cost.is_function:
            words += ", taking the given functions to be deterministic"
        gap = up - down + 4 * error * (most - least)
        return cls(laws[0], laws[1], gap, words, measures, middle, *solved)

    def __getitem__(self, measure: Measure | str) -> Bracket:
        measure = as_measure(measure)
        if isinstance(measure, Variance):
            sd = math.sqrt(Variance().of(self._middle))
            low = max(max(sd - self.gap, 0) ** 2, self._variance[0])
            high = min((sd + self.gap) ** 2, self._variance[1])
            return Bracket(measure.from_variance(low), measure.from_variance(high))
        if isinstance(measure, Lipschitz):
            value, radius = measure.of(self._middle), measure.constant * self.gap
            return Bracket(value - radius, value + radius)
        if not isinstance(measure, MonotoneMeasure):
            raise ValueError(f"{measure} is neither monotone nor Lipschitz, so it has no bracket")
        low, high = measure.edge(self.lower, False), measure.edge(self.upper, True)
        if isinstance(measure, Mean):
            low, high = max(low, self._mean[0]), min(high, self._mean[1])
        return Bracket(low, high)

    def to_json(self, path: StrPath | None = None) -> str:
        """The brackets of the evaluator's measures, as strict JSON."""
        rows = [
            {"measure": m.key, "estimate": self[m].estimate, **self[m]._asdict()}
            for m in self.measures
        ]
        data = {"format_version": record.OUTPUT_VERSION, "target": self.target, "brackets": rows}
        return write_text(path, record.strict_json(data))

    def __repr__(self) -> str:
        brackets = {str(measure): self[measure] for measure in self.measures}
        rows = [[name, *wording.interval(b.estimate, *b)[1:]] for name, b in brackets.items()]
        return text.page(
            f"Cost: {self.target}. Higher is worse.\n"
            "The true values lie in these brackets with certainty.",
            text.table(["measure", "low", "high"], rows),
        )
