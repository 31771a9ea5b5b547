"""The regression gate: running two policies until it is clear whether the new one is no worse."""

from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial

from evaluators.collect.progress import Progress
from evaluators.data.signals import refuse_undirected
from evaluators.inference import spending
from evaluators.inference.certificates import Verdict, overall
from evaluators.inference.differences import Contrast
from evaluators.inference.forecast import more_episodes
from evaluators.inference.margins import (
    Margins,
    Question,
    episodes_to_settle,
    errors_of_differences,
    refuse_unbounded,
    refuse_unfailing_margin,
)
from evaluators.inference.panel import Panel
from evaluators.inference.request import evidence_of
from evaluators.inference.spending import Look
from evaluators.policies.forms import PolicyLike
from evaluators.studies.bench import Bench
from evaluators.studies.compare import Comparison, cells_for, compared
from evaluators.studies.grid import Cells, OpenCells, Sampling
from evaluators.studies.looks import EXPECTED_GROWTH, Looks
from evaluators.studies.report import keeping_cached
from evaluators.studies.subject import Subject


def gate(
    bench: Bench,
    panel: Panel,
    margins: Margins,
    *,
    new: PolicyLike,
    old: PolicyLike,
    most: int,
    sampling: Sampling,
) -> Comparison:
    """Run pairs of episodes until the margins are settled, or ``most`` pairs are spent."""
    refuse_undirected(bench.settings.signals)
    policies = {"new": new, "old": old}
    plain_margins = {f"{name}:{measure.key}": margin for (name, measure), margin in margins.items()}
    cells = Cells(
        cells_for(bench.with_whole_episodes(), policies),
        panel,
        sampling,
        same_seeds=True,
        size={"max_episodes": most, "margins": plain_margins, "wanted": sorted(bench.wanted)},
    )
    for subject in cells.subjects():
        _refuse_senseless(subject, panel, margins)

    with closing(Progress()) as progress, cells.opened(list(policies), progress) as running:
        look, questions = _Gate(running, panel, margins, bench.wanted).until_verdict(most)
        outcomes = running.outcomes(look)
    cells.finish(outcomes)

    comparison = compared(outcomes, cells.seed, bench.wanted, same_seeds=True, margins=margins)
    if comparison.verdict is not Verdict.INCONCLUSIVE:
        return comparison
    more = more_episodes(episodes_to_settle(questions), comparison.episodes)
    with_forecast = replace(comparison, more_episodes=more)
    return keeping_cached(with_forecast, differences_by_topic=comparison.differences_by_topic)


def _refuse_senseless(subject: Subject, panel: Panel, margins: Margins) -> None:
    """Refuse, before any episode, a margin that has no answer or only one."""
    subject.refuse_senseless(panel)
    tracks = {track.name: track for track in subject.task(panel).tracks}
    for topic, margin in margins.items():
        track = tracks[topic.signal]
        is_default_signal = topic.signal not in subject.problem.tracks
        if track.is_termination and is_default_signal:
            raise ValueError(
                "to terminate is a failure in some envs and a success in others; put the margin on "
                "an event of your own, such as Event('termination', wanted=False) for a failure "
                "(--final-event NAME=termination --unwanted NAME)"
            )
        request = panel.requests[topic.signal]
        refuse_unbounded(request, topic, track.target, is_main=panel.is_main(topic.signal))
        refuse_unfailing_margin(topic, margin, subject.range_for_any_policy(track))


@dataclass(frozen=True)
class _Gate:
    """Two policies that are running, and the margins between them."""

    running: OpenCells
    panel: Panel
    margins: Margins
    wanted: frozenset[str]

    def until_verdict(self, most: int) -> tuple[Look, list[Question]]:
        """The last look, and its questions."""
        fixed, error_for_aimed = spending.over_an_audit(1 - self.panel.confidence, most)
        looks = Looks(fixed, error_for_aimed, most)
        while True:
            look = looks.take()
            self.running.extend(look.episodes, planned=EXPECTED_GROWTH * look.episodes)
            questions = self._questions(look)
            verdict = overall(question.verdict for question in questions)
            if verdict is not Verdict.INCONCLUSIVE or looks.are_over:
                return look, questions
            # Without pairs, one policy's first episodes may tell of the other's later ones.
            if self._is_paired:
                looks.aim(look.episodes, partial(_pairs_to_settle, questions, look))

    @property
    def _is_paired(self) -> bool:
        return all(runner.job.collection.has_own_seeds for runner in self.running.runners.values())

    def _questions(self, look: Look) -> list[Question]:
        """Each margin, put to the episodes of a look just as the final comparison will put it."""
        runners = self.running.runners
        samples = {policy: runner.samples(look.skip) for policy, runner in runners.items()}
        # A default signal may have shown up under only one of the policies.
        requests = {
            name: request
            for name, request in self.panel.requests.items()
            if all(name in signals for signals in samples.values())
        }
        errors = errors_of_differences(
            requests,
            self.margins,
            confidence=self.panel.confidence,
            look_share=look.error / (1 - self.panel.confidence),
            is_paired=self._is_paired,
        )

        questions = []
        for topic, margin in self.margins.items():
            request = requests[topic.signal]
            evidence = {policy: evidence_of(samples[policy][topic.signal]) for policy in samples}
            clipped_share = request.clip if request.clips(topic.measure) else None
            contrast = Contrast(
                request,
                topic.measure,
                evidence,
                errors[topic],
                is_paired=self._is_paired,
                share=clipped_share or 0.0,
                can_pass=topic.signal not in self.wanted,
            )
            questions.append(Question(contrast, margin))
        return questions


def _pairs_to_settle(questions: list[Question], look: Look, error: float) -> int | None:
    """The forecast of a look's questions, for a look that has ``error``."""
    return episodes_to_settle(questions, scale=error / look.error)
