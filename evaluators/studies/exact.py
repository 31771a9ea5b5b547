"""`ExactLaw`: brackets that hold the true value of any measure with certainty."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from evaluators.data.sample import Kind
from evaluators.inference.panel import Key, Panel
from evaluators.inference.request import as_measure
from evaluators.measures import Measure
from evaluators.measures.law import Law
from evaluators.policies.table import tabulated
from evaluators.render import notes, text, wording
from evaluators.results import record
from evaluators.results.files import StrPath, write_text
from evaluators.studies import laws
from evaluators.studies.laws import Bracket, BracketedLaw
from evaluators.studies.subject import Subject


@dataclass(frozen=True, eq=False, repr=False)
class ExactLaw:
    """The law of each signal, bracketed. Index it as a `Report`, by any measure, for a `Bracket`.

    Attributes
    ----------
    lower, upper
        Laws, with ``values`` and ``weights``, that lie below and above that of the first signal's
        cost.
    gap
        The distance between them.
    """

    _laws: Mapping[str, BracketedLaw]
    _panel: Panel
    _trusts_functions: bool

    @classmethod
    def of(
        cls, subject: Subject, panel: Panel, tolerance: float | None, memory: float
    ) -> "ExactLaw":
        """Solve each signal's chain under the policy. The rest is as for `RiskEvaluator.exact`."""
        problem = subject.problem
        task = subject.task(panel)
        if any(request.clip for request in panel.requests.values()):
            raise ValueError("an exact law needs no range, and so clips nothing; leave clip out")
        process = problem.process_of(task.lead.name)
        table = tabulated(task.policy, process.n_states, process.n_actions)
        if table is None:
            raise ValueError(
                "an exact law needs a policy that depends on the state alone; pass a table of "
                "actions or of probabilities"
            )
        found = {}
        for track in (problem.lead, *task.others):
            if track.when is not None:
                found[track.name] = laws.of_event(problem, track, table)
            elif track.name:  # a lead with no name stands in, when every signal is an event
                found[track.name] = laws.of_sum(problem, track, table, tolerance, memory)
        trusts_functions = task.policy.facts["kind"] == "function" or task.calls_functions
        return cls(found, panel.only(found), trusts_functions)

    @property
    def lower(self) -> Law:
        return self._first.lower

    @property
    def upper(self) -> Law:
        return self._first.upper

    @property
    def gap(self) -> float:
        return self._first.gap

    @property
    def target(self) -> str:
        return self._first.words

    @property
    def _first(self) -> BracketedLaw:
        return self._laws[self._panel.first_name]

    def __getitem__(self, key: Key) -> Bracket:
        name, spelling, names_signal = self._panel.address(key)
        measure = as_measure(spelling)
        bracket = self._laws[name].bracket(measure)
        is_return = self._panel.requests[name].kind is Kind.RETURN
        if names_signal and is_return and measure.in_cost_units:
            return Bracket(0.0 - bracket.high, 0.0 - bracket.low)
        return bracket

    def to_json(self, path: StrPath | None = None) -> str:
        """The brackets of the evaluator's measures, as costs, in strict JSON."""
        rows = []
        for name, measure in self._measures():
            if name in self._panel.asked:
                bracket = self._laws[name].bracket(measure)
                row = {"signal": name, "measure": measure.key, "estimate": bracket.estimate}
                rows.append(row | bracket._asdict())
        data = {"format_version": record.OUTPUT_VERSION, "target": self.target, "brackets": rows}
        return write_text(path, record.strict_json(data))

    def __repr__(self) -> str:
        rows = []
        for name, measure in self._measures():
            bracket = self[name, measure]
            _, low, high = wording.interval(bracket.estimate, bracket.low, bracket.high)
            rows.append([name, str(measure), low, high])
        proviso = ", if the given functions are deterministic" if self._trusts_functions else ""
        return text.page(
            f"The true values lie in these brackets with certainty{proviso}.",
            text.table(["signal", "measure", "low", "high"], rows, labels=2),
            text.bullets(
                notes.definition(name, request.kind, self._laws[name].words)
                for name, request in self._panel.requests.items()
            ),
        )

    def _measures(self) -> Iterator[tuple[str, Measure]]:
        for name, request in self._panel.requests.items():
            for measure in request.measures:
                yield name, measure
