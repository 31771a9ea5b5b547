"""Comparing algorithms, by the agents that their training runs made."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.data.signals import refuse_undirected
from evaluators.inference import spending
from evaluators.inference.differences import Topic
from evaluators.inference.panel import Key, Panel
from evaluators.measures import Measure
from evaluators.policies.forms import is_agent, is_onnx_model
from evaluators.render import runs as rendering
from evaluators.render.document import Document
from evaluators.results import grid_record
from evaluators.results.files import StrPath
from evaluators.results.runs import AcrossRuns, Contest, RunsFindings
from evaluators.studies.bench import Bench
from evaluators.studies.compare import cells_for
from evaluators.studies.grid import Cells, Sampling
from evaluators.studies.publishing import Published, recomputed_at
from evaluators.studies.report import Report

if TYPE_CHECKING:
    import pandas as pd

#: What SB3 adds to the name of each checkpoint of one run.
_STEPS = re.compile(r"_\d+_steps$")


class Runs:
    """The agents that one algorithm gave, from training runs that differ only in their seeds.

    Pass it to `RiskEvaluator.compare` in place of a policy. Every run that was started must be
    there: leaving out those that failed, or adding checkpoints of one run, voids the claims about
    the algorithm.

    Parameters
    ----------
    agents
        A policy for each run, in a list, or in a dict by the run's name.
    """

    def __init__(self, agents: Iterable[Any] | Mapping[Any, Any]) -> None:
        if isinstance(agents, str | PathLike) or not isinstance(agents, Iterable):
            raise TypeError(f"Runs takes a list of policies, one for each run, got {agents!r}")
        pairs = agents.items() if isinstance(agents, Mapping) else enumerate(agents)
        self.agents = {str(name): agent for name, agent in pairs}
        if not self.agents:
            raise ValueError("Runs is empty; give a policy for each training run")
        _refuse_dependent(self.agents)

    def __len__(self) -> int:
        return len(self.agents)

    def __repr__(self) -> str:
        return f"Runs({', '.join(self.agents)})"


@dataclass(frozen=True, eq=False, repr=False)
class RunsComparison(RunsFindings, Published):
    """What the training runs of some algorithms show, with the run as the unit.

    The runs' own certificates all hold together. Each claim about an algorithm rests on them, and
    on its runs being independent.

    Attributes
    ----------
    reports
        Each run's report, by a name such as ``"PPO/0"``.
    algorithms
        The names of each algorithm's reports.
    """

    reports: Mapping[str, Report]

    def across_runs(self, key: Key, algorithm: str) -> AcrossRuns:
        """The median and the worst run in a measure. ``key`` is as for a `Report`."""
        return self._in_units(*self.topic(key), algorithm)

    def contest(self, key: Key, first: str, second: str) -> Contest:
        """How often one algorithm's runs beat another's, and whether chance explains it."""
        topic, _ = self.topic(key)
        return self.against(topic, first, second)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each algorithm and measure, with returns as returns."""
        import pandas as pd

        rows = [
            {"algorithm": name, "signal": topic.signal}
            | self._in_units(topic, True, name)._asdict()
            | {"measure": topic.measure.key}
            for topic in self.topics
            for name in self.algorithms
        ]
        return pd.DataFrame(rows).rename(columns={"share": "clipped_share"})

    def contest_frame(self) -> "pd.DataFrame":
        """One row for each two algorithms and each measure."""
        import pandas as pd

        return pd.DataFrame(grid_record.plain_contests(self))

    @staticmethod
    def from_json(path: StrPath) -> "RunsComparison":
        """Load a record that `to_json` wrote."""
        return grid_record.load_runs(path, RunsComparison, Report)

    def recomputed(self, measures: Iterable[Measure] = ()) -> "RunsComparison":
        """As `Comparison.recomputed`."""
        each = _confidence_of_each(self.confidence, len(self.reports))
        return replace(self, reports=recomputed_at(self.reports, each, measures))

    def _document(self) -> Document:
        return rendering.document(self)

    def _plain(self) -> dict[str, Any]:
        return grid_record.plain_runs(self)

    def _in_units(self, topic: Topic, in_own_units: bool, algorithm: str) -> AcrossRuns:
        found = self.across(topic, algorithm)
        return found.negated() if in_own_units and self.is_negated(topic) else found


def compare_runs(
    bench: Bench, panel: Panel, entrants: Mapping[str, Any], episodes: int, sampling: Sampling
) -> RunsComparison:
    """``entrants`` are `Runs`, or single policies."""
    if panel.first.method == "bootstrap":
        raise ValueError("method='bootstrap' is approximate, so it bounds no run; leave it out")
    refuse_undirected(bench.settings.signals)
    policies: dict[str, Any] = {}
    algorithms = {}
    for name, entrant in entrants.items():
        members = {name: entrant}
        if isinstance(entrant, Runs):
            members = {f"{name}/{run}": agent for run, agent in entrant.agents.items()}
        if shared := members.keys() & policies.keys():
            raise ValueError(f"two policies have the name {min(shared)!r}; rename one")
        policies |= members
        algorithms[name] = tuple(members)
    # On shared seeds, the estimates of all of an algorithm's runs would have the same luck.
    cells = Cells(
        cells_for(bench, policies), panel, sampling, same_seeds=False, size={"episodes": episodes}
    )
    each = _confidence_of_each(panel.confidence, len(policies))
    reports = {name: outcome.report(each) for name, outcome in cells.run(episodes).items()}
    return RunsComparison(reports, panel.confidence, cells.seed, bench.wanted, algorithms)


def _confidence_of_each(confidence: float, cells: int) -> float:
    return spending.confidence_of_each(1 - spending.for_runs_certificates(1 - confidence), cells)


def _refuse_dependent(agents: Mapping[str, Any]) -> None:
    """Refuse what is seen to be one run several times."""
    seen: dict[object, str] = {}
    folders: dict[Path, list[Path]] = {}
    for name, agent in agents.items():
        origin = agent.origin if is_agent(agent) or is_onnx_model(agent) else {}
        identity = origin.get("sha256") or (agent if isinstance(agent, str) else id(agent))
        if identity in seen:
            raise ValueError(
                f"the runs {seen[identity]!r} and {name!r} are the same agent; give each run once"
            )
        seen[identity] = name
        if "path" in origin:
            path = Path(origin["path"]).resolve()
            folders.setdefault(path.parent, []).append(path)
    for folder, paths in folders.items():
        # Runs that share a folder may be named like checkpoints, but then not like each other's.
        prefixes = [_STEPS.sub("", path.stem) for path in paths]
        has_best = len(paths) > 1 and "best_model" in prefixes
        if has_best or len(set(prefixes)) < len(prefixes):
            raise ValueError(
                f"{folder} holds checkpoints of one training run, which are not independent runs; "
                "give one agent from each run, or compare these as separate policies"
            )
