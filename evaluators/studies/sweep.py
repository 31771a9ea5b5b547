"""One policy over a grid of the env's arguments."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluators.collect import provenance
from evaluators.data.signals import refuse_undirected
from evaluators.inference.certificates import Certificate, Verdict
from evaluators.inference.differences import Topic
from evaluators.inference.panel import Key, Panel
from evaluators.inference.spending import confidence_of_each
from evaluators.policies.forms import PolicyLike
from evaluators.render import sweep as rendering
from evaluators.render.document import Document
from evaluators.results import grid_record
from evaluators.results.files import StrPath
from evaluators.results.sweep import SweepFindings, WorstScenario
from evaluators.studies.bench import Bench
from evaluators.studies.grid import Cell, Cells, Sampling
from evaluators.studies.publishing import Published
from evaluators.studies.report import Report
from mcp_gym import checks as check

if TYPE_CHECKING:
    import pandas as pd

#: Some of the env's arguments, by name.
Arguments = dict[str, object]

MAX_SCENARIOS = 1000
_LONGEST_VALUE = 40  # characters, in a scenario's name


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(SweepFindings, Published):
    """One policy's certificates in each scenario, which all hold together.

    With limits it is true only if it passed, as an `Audit` is.

    Attributes
    ----------
    reports, scenarios
        Each scenario's report and its arguments, by a name such as ``"wind_power=10"``.
    verdict
        With limits: pass if they are certified in every scenario, and fail if one is certified to
        be broken in any.
    """

    reports: Mapping[str, Report]

    def __bool__(self) -> bool:
        if self.verdict is None:
            raise ValueError("the sweep has no limits, so it neither passes nor fails")
        return self.verdict is Verdict.PASS

    def worst(self, key: Key) -> WorstScenario:
        """A measure at its worst over the scenarios. ``key`` is as for a `Report`."""
        topic, in_own_units = self.topic(key)
        found = self.at_its_worst(topic)
        if in_own_units and self.is_negated(topic):
            return found.negated()
        return found

    def to_frame(self) -> "pd.DataFrame":
        """One row for each scenario and measure, with returns as returns."""
        import pandas as pd

        rows = [
            self._row(scenario, topic, certificate)
            for topic in self.topics
            for scenario, certificate in self.best_known(topic).items()
        ]
        return pd.DataFrame(rows)

    @staticmethod
    def from_json(path: StrPath) -> "Sweep":
        """Load a record that `to_json` wrote."""
        return grid_record.load_sweep(path, Sweep, Report)._checked(path)

    def _row(self, scenario: str, topic: Topic, certificate: Certificate) -> dict[str, object]:
        signal = self.reports[scenario].signals[topic.signal]
        found = signal.in_own_units(certificate)
        row: dict[str, object] = {
            "scenario": scenario,
            "signal": topic.signal,
            "measure": topic.measure.key,
            "estimate": found.estimate,
            "low": found.low,
            "high": found.high,
            "clipped_share": found.share,
        }
        if self.verdict is not None:
            row["verdict"] = signal.verdicts.get(topic.measure)
        arguments = {}
        for parameter, value in self.scenarios[scenario].items():
            column = f"env_{parameter}" if parameter in row else parameter
            arguments[column] = value
        return arguments | row

    def _confidence_of_each(self) -> float:
        return confidence_of_each(self.confidence, len(self.reports))

    def _document(self) -> Document:
        return rendering.document(self)

    def _plain(self) -> dict[str, Any]:
        return grid_record.plain_sweep(self)


def sweep(
    bench: Bench,
    panel: Panel,
    policy: PolicyLike,
    over: object,
    *,
    episodes: int,
    sampling: Sampling,
) -> Sweep:
    """Run the policy in every combination of the values in ``over``."""
    scenarios = _scenarios(over)
    refuse_undirected(bench.settings.signals, exempt=panel.limited)
    with ExitStack() as sources:
        by_scenario = {}
        for name, arguments in scenarios.items():
            in_scenario = bench.in_scenario(arguments)
            sources.enter_context(closing(in_scenario.source))
            by_scenario[name] = Cell(in_scenario, policy)
        cells = Cells(by_scenario, panel, sampling, same_seeds=True, size={"episodes": episodes})
        outcomes = cells.run(episodes)

    each = confidence_of_each(panel.confidence, len(scenarios))
    reports = {name: outcome.report(each) for name, outcome in outcomes.items()}
    # A limit on an event says which way is worse, if nothing else did.
    limited_from_below = {name for name, request in panel.limited.items() if request.at_least}
    wanted = bench.wanted | limited_from_below
    recorded = {name: provenance.plain(arguments) for name, arguments in scenarios.items()}
    result = Sweep(reports, panel.confidence, cells.seed, wanted, recorded)
    _refuse_empty_pass(result)
    return result


def _refuse_empty_pass(result: Sweep) -> None:
    """A parameter that the env ignored, such as a wind that is switched off, tested nothing."""
    if result.verdict is not Verdict.PASS or not result.episodes_vary:
        return
    idle = result.idle_parameters()
    if idle:
        warning = rendering.idle_warning(idle[0], result.episodes)
        raise ValueError(
            f"{warning} A pass would say nothing of it; if the env is meant to ignore it, leave it "
            "out of the sweep"
        )


def _scenarios(over: object) -> dict[str, Arguments]:
    """Every combination of the values, by a name such as ``"mass=1, wind=10"``."""
    if not isinstance(over, Mapping) or not over:
        raise TypeError(f"over must be a dict like {{'wind_power': [0, 10, 20]}}, got {over!r}")
    axes = [_labelled_values(parameter, values) for parameter, values in over.items()]
    count = math.prod(len(axis) for axis in axes)
    check.integer("the number of scenarios", count, most=MAX_SCENARIOS)
    scenarios = {}
    for combination in product(*(axis.items() for axis in axes)):
        labels, values = zip(*combination, strict=True)
        scenarios[", ".join(labels)] = dict(zip(over, values, strict=True))
    return scenarios


def _labelled_values(parameter: object, values: object) -> dict[str, object]:
    """One parameter's values, by a label such as ``"wind=10"``."""
    if isinstance(values, np.ndarray):
        values = values.tolist() if values.ndim == 1 else list(values)
    if not isinstance(parameter, str):
        raise TypeError(f"a sweep is over the names of the env's arguments, got {parameter!r}")
    if isinstance(values, str) or not isinstance(values, Sequence) or not values:
        raise TypeError(f"the values of {parameter} must be a list of at least one, got {values!r}")
    check.integer(f"the number of values of {parameter}", len(values), most=MAX_SCENARIOS)
    labels = [_label(value, place) for place, value in enumerate(values)]
    if len(set(labels)) < len(labels):
        raise ValueError(f"the values of {parameter} must differ, got {', '.join(labels)}")
    return {f"{parameter}={label}": value for label, value in zip(labels, values, strict=True)}


def _label(value: object, place: int) -> str:
    """A value as it is written, or its place in the list if it has no short spelling."""
    if isinstance(value, float):
        return f"{value:.12g}"
    text = str(value)
    is_plain_data = provenance.OPAQUE not in repr(provenance.plain(value))
    is_short = len(text) <= _LONGEST_VALUE and "\n" not in text
    return text if is_plain_data and is_short else f"#{place}"
