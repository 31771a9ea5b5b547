"""Comparing algorithms, by the agents that their training runs made."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evaluators.data.signals import refuse_undirected
from evaluators.inference import spending
from evaluators.inference.differences import Topic
from evaluators.inference.panel import Key, Panel
from evaluators.policies.forms import PolicyLike, is_agent, is_onnx_model
from evaluators.render import runs as rendering
from evaluators.render.document import Document
from evaluators.results import grid_record
from evaluators.results.files import StrPath
from evaluators.results.runs import AcrossRuns, Contest, RunsFindings
from evaluators.studies.bench import Bench
from evaluators.studies.compare import cells_for
from evaluators.studies.grid import Cells, Sampling
from evaluators.studies.publishing import Published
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

    def __init__(self, agents: Iterable[PolicyLike] | Mapping[Any, PolicyLike]) -> None:
        if isinstance(agents, str | PathLike) or not isinstance(agents, Iterable):
            raise TypeError(f"Runs takes a list of policies, one for each run, got {agents!r}")
        pairs = agents.items() if isinstance(agents, Mapping) else enumerate(agents)
        self.agents: dict[str, PolicyLike] = {str(name): agent for name, agent in pairs}
        if not self.agents:
            raise ValueError("Runs is empty; give a policy for each training run")
        _refuse_repeats(self.agents)
        _refuse_checkpoints(self.agents.values())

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
        topic, in_own_units = self.topic(key)
        return self._across(topic, algorithm, in_own_units=in_own_units)

    def contest(self, key: Key, first: str, second: str) -> Contest:
        """How often one algorithm's runs beat another's, and whether chance explains it."""
        topic, _ = self.topic(key)
        return self.against(topic, first, second)

    def to_frame(self) -> "pd.DataFrame":
        """One row for each algorithm and measure, with returns as returns."""
        import pandas as pd

        rows = []
        for topic in self.topics:
            for algorithm in self.algorithms:
                found = self._across(topic, algorithm, in_own_units=True)
                row = {"algorithm": algorithm, "signal": topic.signal, **found._asdict()}
                row["measure"] = topic.measure.key
                rows.append(row)
        return pd.DataFrame(rows).rename(columns={"share": "clipped_share"})

    def contest_frame(self) -> "pd.DataFrame":
        """One row for each two algorithms and each measure."""
        import pandas as pd

        return pd.DataFrame(grid_record.plain_contests(self))

    @staticmethod
    def from_json(path: StrPath) -> "RunsComparison":
        """Load a record that `to_json` wrote."""
        return grid_record.load_runs(path, RunsComparison, Report)._checked(path)

    def _confidence_of_each(self) -> float:
        return _confidence_of_each(self.confidence, len(self.reports))

    def _document(self) -> Document:
        return rendering.document(self)

    def _plain(self) -> dict[str, Any]:
        return grid_record.plain_runs(self)

    def _across(self, topic: Topic, algorithm: str, *, in_own_units: bool) -> AcrossRuns:
        found = self.across(topic, algorithm)
        if in_own_units and self.is_negated(topic):
            return found.negated()
        return found


def compare_runs(
    bench: Bench,
    panel: Panel,
    entrants: Mapping[str, PolicyLike | Runs],
    *,
    episodes: int,
    sampling: Sampling,
) -> RunsComparison:
    """Run every agent of every entrant. A single policy counts as an algorithm with one run."""
    if panel.first.method == "bootstrap":
        raise ValueError("method='bootstrap' is approximate, so it bounds no run; leave it out")
    refuse_undirected(bench.settings.signals)
    policies: dict[str, PolicyLike] = {}
    algorithms = {}
    for name, entrant in entrants.items():
        if isinstance(entrant, Runs):
            members = {f"{name}/{run}": agent for run, agent in entrant.agents.items()}
        else:
            members = {name: entrant}
        shared = members.keys() & policies.keys()
        if shared:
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
    error = spending.for_runs_certificates(1 - confidence)
    return spending.confidence_of_each(1 - error, cells)


def _origin(agent: PolicyLike) -> Mapping[str, Any]:
    """The ``path`` and ``sha256`` of an agent that was loaded from a file."""
    return agent.origin if is_agent(agent) or is_onnx_model(agent) else {}


def _refuse_repeats(agents: Mapping[str, PolicyLike]) -> None:
    """Refuse the same object, path or file contents twice."""
    seen: dict[object, str] = {}
    for name, agent in agents.items():
        identity = _origin(agent).get("sha256")
        if identity is None:
            identity = agent if isinstance(agent, str) else id(agent)
        if identity in seen:
            raise ValueError(
                f"the runs {seen[identity]!r} and {name!r} are the same agent; give each run once"
            )
        seen[identity] = name


def _refuse_checkpoints(agents: Iterable[PolicyLike]) -> None:
    """Refuse files that are named as SB3 names the checkpoints of one run."""
    folders: dict[Path, list[Path]] = {}
    for origin in map(_origin, agents):
        if "path" in origin:
            path = Path(origin["path"]).resolve()
            folders.setdefault(path.parent, []).append(path)
    for folder, paths in folders.items():
        # Runs that share a folder may be named like checkpoints, but then not like each other's.
        prefixes = [_STEPS.sub("", path.stem) for path in paths]
        share_a_prefix = len(set(prefixes)) < len(prefixes)
        has_best_among_others = len(paths) > 1 and "best_model" in prefixes
        if share_a_prefix or has_best_among_others:
            raise ValueError(
                f"{folder} holds checkpoints of one training run, which are not independent runs; "
                "give one agent from each run, or compare these as separate policies"
            )
