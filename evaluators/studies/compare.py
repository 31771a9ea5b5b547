"""Certified differences between policies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from evaluators.bounds.rounding import agree_up_to_rounding
from evaluators.data.signals import refuse_undirected
from evaluators.inference import spending
from evaluators.inference.differences import Difference, Topic
from evaluators.inference.margins import Margins
from evaluators.inference.panel import Key, Panel
from evaluators.measures import Measure
from evaluators.policies.forms import PolicyLike, shared_env_kwargs
from evaluators.render import comparison as rendering
from evaluators.render.document import Document
from evaluators.results import grid_record
from evaluators.results.comparison import ComparisonFindings
from evaluators.results.files import StrPath
from evaluators.studies.bench import Bench
from evaluators.studies.grid import Cell, Cells, Sampling
from evaluators.studies.outcome import Outcome
from evaluators.studies.publishing import Published
from evaluators.studies.report import Report
from mcp_gym import checks as check

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(ComparisonFindings, Published):
    """Every policy's certificates and every difference, which all hold together.

    Attributes
    ----------
    reports
        Each policy's report, by name, at its share of the error.
    paired
        Whether the policies met the same episode seeds, and the bounds use that.
    margins, verdict, more_episodes
        For `RiskEvaluator.no_worse`: the margins, the answer to them, and about how many more
        episodes of each policy an inconclusive gate would need.
    """

    reports: Mapping[str, Report]

    def difference(self, key: Key, first: str, second: str) -> Difference:
        """The measure of ``first`` less that of ``second``. ``key`` is as for a `Report`."""
        topic, in_own_units = self.topic(key)
        return self._in_units(topic, in_own_units, first, second)

    @property
    def differences(self) -> list[Difference]:
        """For each pair, one for each of a report's ``certificates``."""
        return [found for _, found in self._asked_differences()]

    def differing_episodes(
        self,
        first: str | None = None,
        second: str | None = None,
        *,
        count: int = 5,
        signal: str | None = None,
    ) -> "pd.DataFrame":
        """The episodes in which two policies differ most, with each one's total.

        Pass its index to `RiskEvaluator.replay` as ``episodes``. By default the policies are the
        first two. In a gate, the episodes are those in which the new policy lost most.
        """
        import pandas as pd

        if not self.paired:
            raise ValueError("the policies did not meet the same episodes, so none can be matched")
        given = [name for name in (first, second) if name is not None]
        for name in given:
            check.choice("a policy", name, self.reports)
        rest = [name for name in self.reports if name not in given]
        one, other = (given + rest)[:2]
        signal = check.choice("signal", signal or self.main_signal, self.first.signals)
        places = self.most_different((one, other), signal, check.integer("count", count))
        totals = {name: self.reports[name].episode_frame()[signal] for name in (one, other)}
        return pd.DataFrame(totals).iloc[places]

    def to_frame(self) -> "pd.DataFrame":
        """One row for each of `differences`. ``units`` says whether a return is negated."""
        import pandas as pd

        has_several_signals = len(self.first.panel.asked) > 1
        rows = []
        for topic, found in self._asked_differences():
            row = grid_record.plain_difference(found)
            row["units"] = self._units(topic)
            clipped = row.pop("clipped")
            if clipped:
                parts = ("estimate", "low", "high", "share", "safer")
                row |= {f"clipped_{part}": clipped[part] for part in parts}
            if has_several_signals:
                row = {"signal": topic.signal, **row}
            rows.append(row)
        return pd.DataFrame(rows)

    @staticmethod
    def from_json(path: StrPath) -> "Comparison":
        """Load a record that `to_json` wrote."""
        return grid_record.load_comparison(path, Comparison, Report)._checked(path)

    def recomputed(self, measures: Iterable[Measure] = ()) -> "Comparison":
        """With everything computed afresh from the samples and the confidence.

        ``measures`` is as for `Report.recomputed`. A difference that comes out the same but for its
        last digits is kept as it was, since releases round those differently.
        """
        fresh = super().recomputed(measures)
        new_by_topic = fresh.differences_by_topic.values()
        for new, old in zip(new_by_topic, self.differences_by_topic.values(), strict=True):
            for pair in self.pairs:
                if _are_alike(new[pair], old[pair]):
                    new[pair] = old[pair]
        return fresh

    def _confidence_of_each(self) -> float:
        return _confidence_of_each(self.confidence, len(self.reports), self.paired, self.margins)

    def _document(self) -> Document:
        return rendering.document(self)

    def _plain(self) -> dict[str, Any]:
        return grid_record.plain_comparison(self)

    def _units(self, topic: Topic) -> str:
        kind = self.signal(topic).request.kind.value
        in_own_units = dict(self.asked())[topic]
        if self.is_negated(topic) and not in_own_units:
            return f"negated {kind}"
        return kind

    def _asked_differences(self) -> list[tuple[Topic, Difference]]:
        return [
            (topic, self._in_units(topic, in_own_units, *pair))
            for pair in self.pairs
            for topic, in_own_units in self.asked()
        ]

    def _in_units(self, topic: Topic, in_own_units: bool, first: str, second: str) -> Difference:
        found = self.between(topic, first, second)
        if in_own_units and self.is_negated(topic):
            return found.negated()
        return found


def _are_alike(one: Difference | None, other: Difference | None) -> bool:
    """Whether they are equal but for the rounding of their ends."""
    if one is None or other is None:
        return one is other
    with_its_ends = one._replace(low=other.low, high=other.high, clipped=other.clipped)
    return (
        with_its_ends == other
        and agree_up_to_rounding((one.low, one.high), (other.low, other.high))
        and _are_alike(one.clipped, other.clipped)
    )


def cells_for(bench: Bench, policies: Mapping[str, PolicyLike]) -> dict[str, Cell]:
    """A cell for each policy, all in one env."""
    kwargs = shared_env_kwargs(policies.values(), bench.source.kwargs)
    return {name: Cell(bench, policy, kwargs) for name, policy in policies.items()}


def compare(
    bench: Bench,
    panel: Panel,
    policies: Mapping[str, PolicyLike],
    *,
    episodes: int,
    paired: bool,
    sampling: Sampling,
) -> Comparison:
    """Run each policy for the same number of episodes, and compare them."""
    refuse_undirected(bench.settings.signals)
    if paired:
        # A pair's difference needs both totals, even where one is outside its own policy's tail.
        bench = bench.with_whole_episodes()
    cells = Cells(
        cells_for(bench, policies), panel, sampling, same_seeds=paired, size={"episodes": episodes}
    )
    return compared(cells.run(episodes), cells.seed, bench.wanted, same_seeds=paired, margins={})


def compared(
    outcomes: Mapping[str, Outcome],
    seed: int,
    wanted: frozenset[str],
    *,
    same_seeds: bool,
    margins: Margins,
) -> Comparison:
    """The comparison of policies that have run."""
    # The same seeds make pairs only where each episode follows from its own seeds alone.
    paired = same_seeds and all(outcome.collection.has_own_seeds for outcome in outcomes.values())
    confidence = next(iter(outcomes.values())).panel.confidence
    each = _confidence_of_each(confidence, len(outcomes), paired, margins)
    reports = {name: outcome.report(each) for name, outcome in outcomes.items()}
    return Comparison(reports, confidence, seed, wanted, paired=paired, margins=margins)


def _confidence_of_each(confidence: float, policies: int, paired: bool, margins: Margins) -> float:
    """That of each policy's own report. The differences get the rest of the error."""
    share = spending.for_own_reports(is_paired=paired, has_margins=bool(margins))
    error = (1 - confidence) * share
    return spending.confidence_of_each(1 - error, policies)
