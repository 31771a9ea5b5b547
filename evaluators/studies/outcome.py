"""A run before it starts, and the episodes that it ends with."""

from dataclasses import replace
from typing import Any, NamedTuple

from evaluators.collect.run import RunPlan
from evaluators.collect.runner import Runner
from evaluators.data.sample import CostSample
from evaluators.inference.panel import Panel
from evaluators.inference.spending import Look
from evaluators.results.collection import Collection
from evaluators.studies.report import Report, reported


class Outcome(NamedTuple):
    """The episodes of a run's last look, and where they came from.

    Attributes
    ----------
    facts
        The plain data that becomes `Report.run`.
    missing_keys
        For each event whose info key never appeared, the error that says so.
    """

    panel: Panel
    samples: dict[str, CostSample]
    collection: Collection
    transitions: int
    facts: dict[str, Any]
    used_workers: bool
    missing_keys: dict[str, str]

    def report(self, confidence: float | None = None) -> Report:
        """``confidence`` replaces the panel's, when this report is one of several."""
        panel = self.panel if confidence is None else self.panel.changed(confidence=confidence)
        return reported(
            panel, self.samples, self.transitions, run=self.facts, used_workers=self.used_workers
        )


class PreparedRun(NamedTuple):
    """A run that is ready to start. ``facts`` are for its record, and ``header`` its journal."""

    run: RunPlan
    panel: Panel
    facts: dict[str, Any]
    header: dict[str, Any]

    def outcome(self, runner: Runner, look: Look) -> Outcome:
        """What the runner holds at the look where its study stopped."""
        samples = {
            name: self._paying_for(look, sample)
            for name, sample in runner.samples(look.skip).items()
        }

        blocks = []
        carried_over = 0  # episodes from a resume folder of version 1, which cannot be replayed
        for block in runner.blocks(look.skip):
            entry = block._asdict()
            if block in runner.carried_over:
                entry["carried_over"] = True
                carried_over += block.size
            blocks.append(entry)

        collection = replace(runner.job.collection, carried_over=carried_over)
        how_it_ran = {
            "collection": collection.to_plain(),
            "episodes_run": runner.started,
            "blocks": blocks,
        }
        return Outcome(
            panel=panel_as_run(self.panel, runner),
            samples=samples,
            collection=collection,
            transitions=runner.transitions,
            facts=self.facts | how_it_ran,
            used_workers=runner.used_workers,
            missing_keys=runner.missing_keys(),
        )

    def _paying_for(self, look: Look, sample: CostSample) -> CostSample:
        """The sample with its look's share of the error, so that any later bound pays for it."""
        error = 1 - self.panel.confidence
        table = replace(
            sample.table, look_share=look.error / error, anytime_share=look.anytime / error
        )
        return replace(sample, table=table)


def panel_as_run(panel: Panel, runner: Runner) -> Panel:
    """Without the default signals that the env lacks. The trials decided, not these episodes."""
    return panel.only([track.name for track in runner.job.task.tracks])
