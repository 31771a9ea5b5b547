"""One policy over a grid of the env's arguments."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from evaluators.collect import provenance
from evaluators.data.signals import refuse_undirected
from evaluators.inference.certificates import Verdict
from evaluators.inference.panel import Key, Panel
from evaluators.inference.spending import confidence_of_each
from evaluators.measures import Measure
from evaluators.render import sweep as rendering
from evaluators.render.document import Document
from evaluators.results import grid_record
from evaluators.results.files import StrPath
from evaluators.results.sweep import SweepFindings, WorstScenario
from evaluators.studies.bench import Bench
from evaluators.studies.grid import Cell, Cells, Sampling
from evaluators.studies.publishing import Published, recomputed_at
from evaluators.studies.report import Report
from mcp_gym import checks as check

if TYPE_CHECKING:
    import pandas as pd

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
        return found.negated() if in_own_units and self.is_negated(topic) else found

    def to_frame(self) -> "pd.DataFrame":
        """One row for each scenario and measure, with returns as returns."""
        import pandas as pd

        rows = []
        for topic in self.topics:
            for name, found in self.best_known(topic).items():
                signal = self.reports[name].signals[topic.signal]
                own = signal.in_own_units(found)
                row: dict[str, Any] = {"scenario": name}
                row |= {"signal": topic.signal, "measure": topic.measure.key}
                row |= {"estimate": own.estimate, "low": own.low, "high": own.high}
                row |= {"clipped_share": own.share}
                if self.verdict is not None:
                    row["verdict"] = signal.verdicts.get(topic.measure)
                arguments = {
                    f"env_{key}" if key in row else key: value
                    for key, value in self.scenarios[name].items()
                }
                rows.append(arguments | row)
        return pd.DataFrame(rows)

    @staticmethod
    def from_json(path: StrPath) -> "Sweep":
        """Load a record that `to_json` wrote."""
        return grid_record.load_sweep(path, Sweep, Report)

    def recomputed(self, measures: Iterable[Measure] = ()) -> "Sweep":
        """As `Comparison.recomputed`."""
        each = confidence_of_each(self.confidence, len(self.reports))
        return replace(self, reports=recomputed_at(self.reports, each, measures))

    def _document(self) -> Document:
        return rendering.document(self)

    def _plain(self) -> dict[str, Any]:
        return grid_record.plain_sweep(self)


def sweep(
    bench: Bench, panel: Panel, policy: Any, over: Any, episodes: int, sampling: Sampling
) -> Sweep:
    scenarios = _scenarios(over)
    refuse_undirected(bench.settings.signals, exempt=panel.limited)
    with ExitStack() as sources:
        benches = {}
        for name, arguments in scenarios.items():
            benches[name] = bench.in_scenario(arguments)
            sources.enter_context(closing(benches[name].source))
        cells = Cells(
            {name: Cell(benches[name], policy) for name in scenarios},
            panel,
            sampling,
            same_seeds=True,
            size={"episodes": episodes},
        )
        outcomes = cells.run(episodes)
    each = confidence_of_each(panel.confidence, len(scenarios))
    reports = {name: outcome.report(each) for name, outcome in outcomes.items()}
    at_least = {name for name, request in panel.limited.items() if request.at_least}
    wanted = (bench.wanted - panel.limited.keys()) | at_least  # a limit says which way is worse
    recorded = {name: provenance.plain(arguments) for name, arguments in scenarios.items()}
    result = Sweep(reports, panel.confidence, cells.seed, wanted, recorded)
    if (
        result.verdict is Verdict.PASS
        and result.episodes_vary
        and (idle := result.idle_parameters())
    ):
        raise ValueError(
            f"{rendering.is_idle(idle[0], episodes)} A pass would say nothing of it; if the env is "
            "meant to ignore it, leave it out of the sweep"
        )
    return result


def _scenarios(over: Any) -> dict[str, dict[str, Any]]:
    """Every combination of the values, by name."""
    if not isinstance(over, Mapping) or not over:
        raise TypeError(f"over must be a dict like {{'wind_power': [0, 10, 20]}}, got {over!r}")
    named = {parameter: _named_values(parameter, values) for parameter, values in over.items()}
    count = math.prod(map(len, named.values()))
    check.integer("the number of scenarios", count, most=MAX_SCENARIOS)
    return {
        ", ".join(label for label, _ in choice): {
            parameter: value for parameter, (_, value) in zip(named, choice, strict=True)
        }
        for choice in product(*named.values())
    }


def _named_values(parameter: Any, values: Any) -> list[tuple[str, Any]]:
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
    return [(f"{parameter}={label}", value) for label, value in zip(labels, values, strict=True)]


def _label(value: Any, place: int) -> str:
    """A value as it is written, or its place in the list if it has no short spelling."""
    if isinstance(value, float):
        return f"{value:.12g}"
    text = str(value)
    is_plain = provenance.OPAQUE not in repr(provenance.plain(value))
    return text if is_plain and len(text) <= _LONGEST_VALUE and "\n" not in text else f"#{place}"
